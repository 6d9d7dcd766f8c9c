// What the members of a round share: keys, barriers and all-gathers.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rendezvous/round_calls.h"

namespace muster::rendezvous {

core::Pending SetKey(const SeatPtr& seat, std::string_view key, std::string_view value,
                     const CallOptions& call, Acknowledge done);
core::Pending GetKey(const SeatPtr& seat, std::string_view key, const CallOptions& call,
                     Done<std::optional<std::string>> done);
core::Pending WaitForKey(const SeatPtr& seat, std::string_view key, const CallOptions& call,
                         Done<std::string> done);

// Each member puts one key and watches one; rank 0 watches them all and writes the result. A
// barrier gathers empty values.
core::Pending AllGather(const SeatPtr& seat, std::string_view name, std::string_view value,
                        const CallOptions& call, Done<std::vector<std::string>> done);

}  // namespace muster::rendezvous
