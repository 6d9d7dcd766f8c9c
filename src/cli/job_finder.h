// What the commands that look at a job from outside share.
#pragma once

#include <functional>
#include <string>

#include "cli/invocation.h"
#include "muster/job.h"

namespace muster::cli {

struct FoundJob {
  Store store;
  std::string id;
};

// The argument "[JOB]" and its store. What is not given is taken from the environment, as `run`
// would take it. If that leaves the id open, the error lists the candidates.
absl::StatusOr<FoundJob> FindJob(Invocation& invocation);

// Runs DrainNode or AdmitNode on the arguments JOB and NODE.
absl::StatusOr<int> ActOnNode(Invocation& invocation, decltype(&DrainNode) act);

// Calls `show` with the job's status, or NotFound, and again after each change, until it returns
// false or the timeout is over. Once the store has answered, outages up to `outage_limit` are sat
// out, and so is the loss of a job that it had. It fails on any other error, on a stop, and if
// nobody reads stdout any more.
absl::Status FollowJob(const FoundJob& job, const CallOptions& call, Duration outage_limit,
                       const std::function<bool(const absl::StatusOr<JobStatus>&)>& show);

}  // namespace muster::cli
