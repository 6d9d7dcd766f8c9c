// Reads a job's status from its record. `client` is in the job.
#pragma once

#include <string>
#include <vector>

#include "muster/job.h"
#include "rendezvous/protocol/member_table.h"
#include "store/client.h"

namespace muster::rendezvous {

// If a later run than `run` has begun, it tells how `run` ended.
core::Pending ReadStatus(const core::Client& client, std::string job, RunId run,
                         const CallOptions& call, Done<JobStatus> done);
core::Pending ReadAlivePeers(const core::Client& client, const CallOptions& call,
                             Done<std::vector<Peer>> done);
core::Pending WatchStatus(const core::Client& client, std::string job,
                          absl::AnyInvocable<void(absl::StatusOr<JobStatus>)> handler);

JobState StateOf(const State& state, bool member_alive, bool node_alive, std::int64_t finished);
absl::Status NoSuchJob(std::string_view job);

}  // namespace muster::rendezvous
