#include "launch/report.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/terminal.h"
#include "base/text.h"

namespace muster::launch {
namespace {

std::string OneLine(const std::string& text) {
  return absl::StrReplaceAll(core::Harmless(text), {{"\n", "\\x0a"}});
}

std::string Describe(const char* title, const WorkerFailure& failure) {
  const bool exited = failure.kind == WorkerFailure::Kind::kExit;
  std::string text =
      absl::StrCat("\n", title, ": rank ", failure.rank, " on node ", core::Quote(failure.node),
                   ", generation ", failure.generation, ", ",
                   exited ? ToString(ExitStatus{failure.exit_code, failure.signal}) : "a hang");
  std::string said = failure.stderr_tail;
  if (!absl::StrContains(said, failure.detail)) said += "\n" + failure.detail;
  for (const auto line : absl::StrSplit(said, absl::ByAnyChar("\r\n"), absl::SkipEmpty())) {
    absl::StrAppend(&text, "\n  | ", core::Harmless(core::ToStd(line)));
  }
  return text;
}

// Lines about the failure that ended the latest round, if one did.
std::string UnsettledFailure(const JobStatus& status) {
  const std::optional<WorkerFailure>& last = status.last_failure;
  if (!last || last->generation != status.generation) return "";
  return Describe("the last round ended with this failure", *last);
}

absl::StatusOr<LaunchResult> AfterFailingToFormAgain(JobStatus status, const Joiner& joiner,
                                                     const absl::Status& timeout) {
  const std::string failure = UnsettledFailure(status);
  if (failure.empty() || !joiner.MissesOnlyFinishedNodes(status)) {
    return core::WithMessage(timeout, core::MessageOf(timeout) + failure);
  }
  // No restart is to be had, which comes to the same as having none left.
  status.state = JobState::kFailed;
  status.max_restarts = status.restarts;
  status.message =
      "it cannot restart without the nodes that had finished and left: " + core::MessageOf(timeout);
  return ResultOf(status);
}

}  // namespace

std::string StacksText(const std::vector<StackGroup>& stacks) {
  constexpr std::size_t kShown = 8;
  std::string text = "where the workers stood, the odd one first:";
  for (std::size_t i = 0; i < std::min(stacks.size(), kShown); ++i)
    text += "\n" + ToString(stacks[i]);
  if (stacks.size() > kShown) absl::StrAppend(&text, "\nand ", stacks.size() - kShown, " more");
  return text;
}

LaunchResult ResultOf(const JobStatus& status) {
  if (status.state == JobState::kCompleted) return {};
  LaunchResult result{.exit_code = 1,
                      .failure = status.first_failure,
                      .report = absl::StrCat("job ", core::Quote(status.job),
                                             " failed: ", OneLine(status.message))};
  if (!result.failure) return result;
  const WorkerFailure& first = *result.failure;
  const WorkerFailure last = status.last_failure.value_or(first);
  const int code = first.signal != 0 ? 128 + first.signal : first.exit_code;
  // It was not a worker that ended the job, unless the job's end tells of its last failure.
  const bool spent =
      last.generation == status.generation &&
      (status.restarts >= status.max_restarts || status.message.starts_with(ToString(last)));
  if (spent && code > 0 && code < 256) result.exit_code = code;
  result.report += Describe("first failure", first);
  if (last.exit_code != first.exit_code || last.rank != first.rank ||
      last.stderr_tail != first.stderr_tail) {
    result.report += Describe("last failure", last);
  }
  return result;
}

absl::StatusOr<LaunchResult> ReadResult(const Master& master, const Joiner& joiner,
                                        const absl::Status& why, const std::stop_token& stop) {
  if (absl::IsDeadlineExceeded(why)) {
    absl::StatusOr<JobStatus> status = master.GetStatus({.timeout = kBriefCall, .stop = stop});
    if (!status.ok()) return why;
    return AfterFailingToFormAgain(*std::move(status), joiner, why);
  }
  const JobStatus status = master.GetStatus({.stop = stop}).value_or(JobStatus{});
  // A node that was told of a failure does not take another run's success for its own.
  if (status.state == JobState::kFailed ||
      (IsJobEnded(why) && status.state == JobState::kCompleted)) {
    return ResultOf(status);
  }
  return LaunchResult{.exit_code = 1, .report = core::MessageOf(why)};
}

}  // namespace muster::launch
