#include "cli/command.h"
#include "cli/job_report.h"

namespace muster::cli {
namespace {

absl::StatusOr<int> Restart(Invocation& invocation) {
  const auto store = invocation.OpenStore();
  if (!store.ok()) return store.status();
  const Arguments& arguments = invocation.arguments();
  const absl::Status done =
      RestartJob(*store, arguments.Text("JOB"), arguments.Text("reason"), invocation.call());
  if (done.ok()) return kExitDone;
  // A record of a newer format has the same code as "no round is running", but is no plain no.
  const bool idle = absl::IsFailedPrecondition(done) &&
                    GetJobStatus(*store, arguments.Text("JOB"), invocation.call()).ok();
  return idle ? WithExitCode(done, kExitNo) : AbsenceIsNo(done);
}

const Registered kRestart(
    {.name = "restart",
     .summary = "End a job's round, so that its nodes form a new one",
     .arguments = {"JOB"},
     .options = {{"reason", "TEXT", "For the nodes and the timeline"}},
     .details = "It spends none of the job's restarts. Exits with 1 if no round is running.",
     .run = Restart});

}  // namespace
}  // namespace muster::cli
