// Barriers and all-gathers among the members of a round.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "rendezvous/shared_keys.h"

namespace muster::rendezvous {

// Each member puts one key and watches one; rank 0 watches them all and writes the result. A
// barrier gathers empty values.
core::Pending AllGather(const RoundPtr& round, std::string_view name, std::string_view value,
                        const CallOptions& call, Done<KeyValue> done);
// The values in the result of that. It is slow, so call it off the loop.
absl::StatusOr<std::vector<std::string>> UnpackGather(const core::View& keys, std::string_view name,
                                                      int size, const KeyValue& output);

}  // namespace muster::rendezvous
