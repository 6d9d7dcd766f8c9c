// Makes the errors that muster/errors.h recognises.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "muster/kv.h"

namespace muster::core {

// Marks are payloads, so they survive added context. `mark` is a short name such as "compacted".
absl::Status WithMark(absl::Status status, std::string_view mark);
bool HasMark(const absl::Status& status, std::string_view mark);

// The same code and marks, with another message.
absl::Status WithMessage(const absl::Status& status, std::string_view message);
// The same code and marks, as "<context>: <message>". OK stays OK.
absl::Status WithContext(const absl::Status& status, std::string_view context);
std::string MessageOf(const absl::Status& status);

absl::Status MarkOutcomeUnknown(absl::Status status);
absl::Status MarkUnreachable(absl::Status status);
absl::Status CompactedError(std::string_view message);   // OutOfRange
absl::Status LeaseLostError(std::string_view message);   // NotFound
absl::Status StoreResetError(std::string_view message);  // DataLoss
absl::Status ClosedError();                              // Cancelled
absl::Status StoppedError();                             // Cancelled
absl::Status ForkedError();                              // FailedPrecondition

}  // namespace muster::core
