// Reads a job's record, and acts on a job from outside. `client` is in the job.
#pragma once

#include <string>
#include <vector>

#include "muster/job.h"
#include "muster/master.h"
#include "rendezvous/records.h"
#include "store/client.h"

namespace muster::rendezvous {

core::Pending ReadStatus(const core::Client& client, std::string job, const CallOptions& call,
                         Done<JobStatus> done);
// The same, but if a later run than `run` has begun, it tells how `run` ended.
core::Pending ReadStatusOfRun(const core::Client& client, std::string job, RunId run,
                              const CallOptions& call, Done<JobStatus> done);
core::Pending ReadAlivePeers(const core::Client& client, const CallOptions& call,
                             Done<std::vector<Peer>> done);
core::Pending WatchStatus(const core::Client& client, std::string job,
                          absl::AnyInvocable<void(absl::StatusOr<JobStatus>)> handler);

enum class Intervention { kRestart, kStop };
core::Pending Intervene(const core::Client& client, std::string job, Intervention intervention,
                        std::string reason, const CallOptions& call, Done<core::Nothing> done);

}  // namespace muster::rendezvous
