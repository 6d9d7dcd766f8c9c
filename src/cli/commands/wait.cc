#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/job_finder.h"
#include "launch/report.h"

namespace muster::cli {
namespace {

absl::StatusOr<int> Wait(Invocation& invocation) {
  const auto outage_limit = invocation.arguments().FindDuration("outage-limit");
  if (!outage_limit.ok()) return outage_limit.status();
  const absl::StatusOr<FoundJob> job = FindJob(invocation);
  if (!job.ok()) return job.status();
  const std::string name = "job " + core::Quote(job->id);
  std::optional<absl::StatusOr<int>> result;
  bool told = false;
  const absl::Status followed = FollowJob(
      *job, invocation.call(), outage_limit->value_or(LaunchOptions{}.outage_limit),
      [&](const absl::StatusOr<JobStatus>& status) {
        if (!status.ok()) {
          // With no limit, a batch script whose job never started would wait for ever.
          if (!invocation.call().timeout && !told) result = AbsenceIsNo(status.status());
        } else if (status->state == JobState::kAbandoned) {
          Tell(name + " is abandoned: all its nodes left before it ended");
          result = kExitNo;
        } else if (status->state == JobState::kCompleted || status->state == JobState::kFailed) {
          const LaunchResult ended = launch::ResultOf(*status);
          if (ended.exit_code != kExitDone) Tell(ended.report);
          result = ended.exit_code;
        }
        if (!result && !std::exchange(told, true))
          core::Log(LogLevel::kInfo, "waiting for " + name);
        return !result;
      });
  if (!followed.ok()) return followed;
  if (result) return *result;
  return absl::DeadlineExceededError(name + " has not ended after " +
                                     core::FormatDuration(*invocation.call().timeout));
}

const Registered kWait(
    {.name = "wait",
     .summary = "Wait until a job has ended, and exit with its code",
     .arguments = {"[JOB]"},
     .options = {{"outage-limit", "D", "How long the store may be out of reach (default 5m)"}},
     .details = "Exits with 1 if the job is abandoned or there is none. With --timeout it also\n"
                "waits for the job to appear, and exits with 124 when the time is up.",
     .run = Wait});

}  // namespace
}  // namespace muster::cli
