#include "cli/command.h"
#include "cli/job_finder.h"

namespace muster::cli {
namespace {

absl::StatusOr<int> Restart(Invocation& invocation) {
  const absl::StatusOr<FoundJob> job = FindJob(invocation);
  if (!job.ok()) return job.status();
  const absl::Status done =
      RestartJob(job->store, job->id, invocation.arguments().Text("reason"), invocation.call());
  if (done.ok()) return kExitDone;
  // A record of a newer format has the same code as "no round is running", but is no plain no.
  const bool idle =
      absl::IsFailedPrecondition(done) && GetJobStatus(job->store, job->id, invocation.call()).ok();
  return idle ? WithExitCode(done, kExitNo) : AbsenceIsNo(done);
}

const Registered kRestart(
    {.name = "restart",
     .summary = "End a job's round, so that its nodes form a new one",
     .arguments = {"[JOB]"},
     .options = {{"reason", "TEXT", "For the nodes and the timeline"}},
     .details = "It spends none of the job's restarts. Exits with 1 if no round is running.",
     .run = Restart});

}  // namespace
}  // namespace muster::cli
