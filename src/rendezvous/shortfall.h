// Says why a node has no round at its deadline.
#pragma once

#include <optional>
#include <string>

#include "muster/master.h"
#include "rendezvous/records.h"
#include "store/client.h"

namespace muster::rendezvous {

// What a node sees that waits beside the round `sealed`.
Progress SpareProgress(const State& sealed);

// `joined` is the revision of the node's record, or 0. It takes kCleanupTimeout at most.
core::Pending ExplainShortfall(const core::Client& client, const MasterOptions& options,
                               std::optional<int> rank, Revision joined, Done<std::string> done);

}  // namespace muster::rendezvous
