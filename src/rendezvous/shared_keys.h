// Keys that the members of one round set, read and wait for.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "rendezvous/round_calls.h"

namespace muster::rendezvous {

core::Pending SetKey(const SeatPtr& seat, std::string_view key, std::string_view value,
                     const CallOptions& call, Acknowledge done);
core::Pending GetKey(const SeatPtr& seat, std::string_view key, const CallOptions& call,
                     Done<std::optional<std::string>> done);
core::Pending WaitForKey(const SeatPtr& seat, std::string_view key, const CallOptions& call,
                         Done<std::string> done);

// Waits for any key of the job to exist, for as long as the seat's round runs.
core::Pending WaitForJobKey(const SeatPtr& seat, std::string key, const CallOptions& call,
                            Done<KeyValue> done);

}  // namespace muster::rendezvous
