#include "cli/command.h"
#include "cli/job_finder.h"

namespace muster::cli {
namespace {

absl::StatusOr<int> Stop(Invocation& invocation) {
  const absl::StatusOr<FoundJob> job = FindJob(invocation);
  if (!job.ok()) return job.status();
  const absl::Status done =
      StopJob(job->store, job->id, invocation.arguments().Text("reason"), invocation.call());
  if (!done.ok()) return AbsenceIsNo(done);
  return kExitDone;
}

const Registered kStop(
    {.name = "stop",
     .summary = "End a job as failed, and release its nodes and spares",
     .arguments = {"[JOB]"},
     .options = {{"reason", "TEXT", "For the nodes and the timeline"}},
     .details = "A job that has ended stays as it is. Exits with 1 if there is no such job.",
     .run = Stop});

}  // namespace
}  // namespace muster::cli
