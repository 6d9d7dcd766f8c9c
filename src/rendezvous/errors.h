// Makes the errors that muster/master.h recognises.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"

namespace muster::rendezvous {

absl::Status RoundOverError(std::int64_t generation, std::string_view why);
absl::Status JobEndedError(std::string_view how);
absl::Status RecordLostError();
absl::Status SupersededError(std::string_view name);

}  // namespace muster::rendezvous
