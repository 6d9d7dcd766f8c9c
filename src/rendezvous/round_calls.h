// What a member does within its round. Each is one of Master's calls, as seen from the loop.
#pragma once

#include <string>
#include <vector>

#include "rendezvous/round_context.h"

namespace muster::rendezvous {

using Acknowledge = Done<core::Nothing>;

core::Pending WaitForChange(const RoundPtr& round, const CallOptions& call, Done<Change> done);
// The same, which also ends if the node cannot finish.
core::Pending WaitAfterFinish(const RoundPtr& round, const CallOptions& call, Done<Change> done);
core::Pending GetPeers(const RoundPtr& round, const CallOptions& call,
                       Done<std::vector<Peer>> done);

core::Pending RequestRestart(const RoundPtr& round, std::string reason, const CallOptions& call,
                             Acknowledge done);
core::Pending ReportFailure(const RoundPtr& round, const WorkerFailure& failure, int max_restarts,
                            const CallOptions& call, Acknowledge done);
core::Pending GiveNotice(const RoundPtr& round, int signal, LeaseId own, const CallOptions& call,
                         Acknowledge done);
core::Pending SaveStacks(const RoundPtr& round, const std::vector<StackGroup>& stacks,
                         const CallOptions& call, Acknowledge done);
core::Pending RecordPause(const RoundPtr& round, Duration span, const CallOptions& call,
                          Acknowledge done);
core::Pending SetStatus(const RoundPtr& round, JobState state, std::string message,
                        const CallOptions& call, Acknowledge done);

// Puts `key` while the round runs.
core::Pending PutFenced(const RoundPtr& round, const std::string& key, std::string_view value,
                        const CallOptions& call, Acknowledge done);

}  // namespace muster::rendezvous
