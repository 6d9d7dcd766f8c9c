// Makes the errors that muster/master.h recognises.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "muster/call.h"

namespace muster::rendezvous {

// A full store refuses puts, and is asked again after this.
inline constexpr Duration kFullStorePause{1'000};
inline bool IsStoreFull(const absl::Status& status) { return absl::IsResourceExhausted(status); }

absl::Status RoundOverError(std::int64_t generation, std::string_view why);
absl::Status JobEndedError(std::string_view how);
absl::Status RecordLostError();
absl::Status SupersededError(std::string_view name);

}  // namespace muster::rendezvous
