#include <unistd.h>
#include <utility>

#include "base/status.h"
#include "cli/command.h"
#include "cli/job_finder.h"
#include "cli/job_report.h"
#include "launch/report.h"

namespace muster::cli {
namespace {

absl::StatusOr<int> Status(Invocation& invocation) {
  const absl::StatusOr<FoundJob> job = FindJob(invocation);
  if (!job.ok()) return job.status();
  const bool json = invocation.arguments().Flag("json");
  if (!invocation.arguments().Flag("watch")) {
    const auto status = GetJobStatus(job->store, job->id, invocation.call());
    if (!status.ok()) return AbsenceIsNo(status.status());
    if (json) return Print(StatusJson(*status).Line());
    std::string text = StatusText(*status);
    if (status->cause) {
      const auto stacks = GetStacks(job->store, job->id, *status->cause, invocation.call());
      if (!stacks.ok()) return stacks.status();
      if (!stacks->empty()) text += "\nThis is " + launch::StacksText(*stacks) + "\n";
    }
    return Print(text);
  }
  const bool redraw = !json && isatty(STDOUT_FILENO) != 0;
  std::string shown;
  bool told_of_absence = false;
  absl::StatusOr<int> printed = kExitDone;
  const absl::Status followed =
      FollowJob(*job, invocation.call(), kForever, [&](const absl::StatusOr<JobStatus>& status) {
        if (!std::exchange(told_of_absence, !status.ok()) && !status.ok()) {
          Tell(core::MessageOf(status.status()) + "; waiting for it");
        }
        if (!status.ok()) return true;
        const std::string text = json ? StatusJson(*status).Line() : StatusText(*status);
        const char* const gap = json || shown.empty() ? "" : "\n";
        if (std::exchange(shown, text) != text)
          printed = Print((redraw ? "\033[H\033[2J" : gap) + text);
        // A node that hosts the master cannot exit while anyone watches.
        const bool over =
            status->state == JobState::kCompleted || status->state == JobState::kFailed;
        return printed.ok() && !(over && invocation.NamesNodesMaster());
      });
  return followed.ok() ? printed : followed;
}

const Registered kStatus(
    {.name = "status",
     .summary = "Show a job's state, nodes and timeline",
     .arguments = {"[JOB]"},
     .options = {{"json", "", "Print one line of JSON"},
                 {"watch", "", "Print it again whenever it changes"}},
     .details =
         "Exits with 1 if there is no such job. With --watch it waits for one, and runs\n"
         "until it is interrupted, or for --timeout. At a plain host:port it also ends with\n"
         "the job, so that the node that hosts the master can exit.",
     .run = Status});

}  // namespace
}  // namespace muster::cli
