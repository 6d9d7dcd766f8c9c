// Keys that the members of one round set, read and wait for.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "rendezvous/round_calls.h"

namespace muster::rendezvous {

core::Pending SetKey(const RoundPtr& round, std::string_view key, std::string_view value,
                     const CallOptions& call, Acknowledge done);
core::Pending GetKey(const RoundPtr& round, std::string_view key, const CallOptions& call,
                     Done<std::optional<std::string>> done);
core::Pending WaitForKey(const RoundPtr& round, std::string_view key, const CallOptions& call,
                         Done<std::string> done);

// Waits for any key of the job to exist, for as long as the round's round runs.
core::Pending WaitForJobKey(const RoundPtr& round, std::string key, const CallOptions& call,
                            Done<KeyValue> done);

}  // namespace muster::rendezvous
