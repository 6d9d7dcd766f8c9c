// Makes the errors that muster/errors.h recognises.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace muster::core {

// Marks are payloads, so they survive added context. `mark` is a short name such as "compacted".
absl::Status WithMark(absl::Status status, std::string_view mark);
bool HasMark(const absl::Status& status, std::string_view mark);

// The same code and marks, with another message.
absl::Status WithMessage(const absl::Status& status, std::string_view message);
// The same code and marks, as "<context>: <message>". OK stays OK.
absl::Status WithContext(const absl::Status& status, std::string_view context);
std::string MessageOf(const absl::Status& status);

// The words for an errno. Where a limit of the process is the cause, they name it.
std::string ErrorText(int error);
// ResourceExhausted, naming the limit, unless `count` more descriptors can be opened. For use
// before a library that would end the process.
absl::Status CheckSpareDescriptors(int count);
// ResourceExhausted, naming the limits on the number of threads and processes.
absl::Status TooManyTasksError(std::string_view what);

absl::Status MarkOutcomeUnknown(absl::Status status);
absl::Status MarkUnreachable(absl::Status status);
absl::Status CompactedError(std::string_view message);   // OutOfRange
absl::Status LeaseLostError(std::string_view message);   // NotFound
absl::Status StoreResetError(std::string_view message);  // DataLoss
absl::Status ClosedError();                              // Cancelled
absl::Status StoppedError();                             // Cancelled
absl::Status ForkedError();                              // FailedPrecondition

}  // namespace muster::core
