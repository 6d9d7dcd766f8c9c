// Says why a node has no round at its deadline.
#pragma once

#include <optional>
#include <string>

#include "rendezvous/protocol/job_view.h"
#include "rendezvous/protocol/ranks.h"
#include "store/client.h"

namespace muster::rendezvous {

// How a round that is forming stands in the store.
struct Census {
  State state{};
  std::optional<std::string> coordinator{};
  JobView view{};  // Only who is set aside.
  bool namesake_alive = false;
  JoinProgress counted{};
  Revision counted_at = 0;
  MemberTable table{};  // These two only `with_members`.
  RanksByName last_round{};
};
core::Pending TakeCensus(const core::Client& client, bool with_members, const CallOptions& call,
                         Done<Census> done);

// What a node sees that waits beside the round `sealed`.
Progress SpareProgress(const State& sealed);

// `joined` is the revision of the node's record, or 0. It takes kCleanupTimeout at most.
core::Pending ExplainShortfall(const core::Client& client, const MasterOptions& options,
                               std::optional<int> rank, Revision joined, Done<std::string> done);

}  // namespace muster::rendezvous
