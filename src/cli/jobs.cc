// The commands that look at jobs, and act on them, from outside.
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>

#include "base/status.h"
#include "cli/command.h"
#include "cli/exit_code.h"
#include "cli/job_report.h"
#include "muster/job.h"

namespace muster::cli {
namespace {

// Short, so that `muster status --watch | head -1` ends even if the job never changes again.
constexpr Duration kOutputCheckGap{500};

absl::Status AbsenceIsNo(const absl::Status& status) {
  return absl::IsNotFound(status) ? WithExitCode(status, kExitNo) : status;
}

std::string Render(const Invocation& invocation, const JobStatus& status) {
  return invocation.arguments().Flag("json") ? StatusJson(status).Line() : StatusText(status);
}

// Holds only the newest status, so a slow reader of stdout builds up no backlog.
class Mailbox {
 public:
  void Put(absl::StatusOr<JobStatus> status) {
    const std::lock_guard lock(mutex_);
    status_ = std::move(status);
    filled_.notify_one();
  }

  std::optional<absl::StatusOr<JobStatus>> Take(const std::stop_token& stop, Duration limit) {
    std::unique_lock lock(mutex_);
    filled_.wait_for(lock, stop, limit, [this] { return status_.has_value(); });
    return std::exchange(status_, std::nullopt);
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any filled_;
  std::optional<absl::StatusOr<JobStatus>> status_;
};

absl::StatusOr<int> Follow(const Invocation& invocation, const Store& store, Duration spent) {
  const Arguments& arguments = invocation.arguments();
  Mailbox mailbox;
  const Subscription subscription = SubscribeToJob(
      store, arguments.Text("JOB"),
      [&mailbox](absl::StatusOr<JobStatus> status) { mailbox.Put(std::move(status)); });
  const bool table = !arguments.Flag("json");
  const bool redraw = table && isatty(STDOUT_FILENO) != 0;
  const auto start = std::chrono::steady_clock::now() - spent;
  std::string shown;
  for (;;) {
    const Duration left = invocation.call().timeout.value_or(kForever) -
                          std::chrono::floor<Duration>(std::chrono::steady_clock::now() - start);
    if (left <= Duration::zero()) return kExitDone;
    const auto news = mailbox.Take(invocation.call().stop, std::min(left, kOutputCheckGap));
    if (invocation.call().stop.stop_requested()) return core::StoppedError();
    if (absl::Status output = CheckStdout(); !output.ok()) return output;
    if (!news) continue;
    if (absl::IsNotFound(news->status())) {
      Tell(core::MessageOf(news->status()) + "; waiting for it");
      continue;
    }
    if (!news->ok()) return news->status();
    const std::string text = Render(invocation, **news);
    const char* const gap = table && !shown.empty() ? "\n" : "";
    if (std::exchange(shown, text) == text) continue;
    if (auto printed = Print((redraw ? "\033[H\033[2J" : gap) + text); !printed.ok())
      return printed;
  }
}

absl::StatusOr<int> Status(Invocation& invocation) {
  const auto store = invocation.OpenStore();
  if (!store.ok()) return store.status();
  // A watch sits out outages, but only once the store has answered.
  const auto start = std::chrono::steady_clock::now();
  const auto status = GetJobStatus(*store, invocation.arguments().Text("JOB"), invocation.call());
  if (invocation.arguments().Flag("watch") && (status.ok() || absl::IsNotFound(status.status()))) {
    return Follow(invocation, *store,
                  std::chrono::floor<Duration>(std::chrono::steady_clock::now() - start));
  }
  if (!status.ok()) return AbsenceIsNo(status.status());
  return Print(Render(invocation, *status));
}

absl::StatusOr<int> Jobs(Invocation& invocation) {
  const auto store = invocation.OpenStore();
  if (!store.ok()) return store.status();
  const auto ids = ListJobs(*store, invocation.call());
  if (!ids.ok()) return ids.status();
  std::vector<Row> rows = {SummaryHeading()};
  Json list = Json::Array();
  for (const std::string& id : *ids) {
    const auto status = GetJobStatus(*store, id, invocation.call());
    if (absl::IsNotFound(status.status())) continue;
    if (status.ok()) {
      rows.push_back(Summary(*status));
      list.Append(StatusJson(*status));
      continue;
    }
    // One bad record must not hide the other jobs.
    if (!absl::IsDataLoss(status.status()) && !absl::IsFailedPrecondition(status.status())) {
      return status.status();
    }
    const std::string error = core::MessageOf(status.status());
    rows.push_back({Printable(id), "unreadable", "-", "-", "-", "-", Readable(error)});
    Json item = Json::Object();
    item.Set("job", id).Set("state", "unreadable").Set("message", error);
    list.Append(std::move(item));
  }
  return Print(invocation.arguments().Flag("json") ? list.Line() : FormatTable(rows));
}

template <auto Act>
absl::StatusOr<int> Intervene(Invocation& invocation) {
  const auto store = invocation.OpenStore();
  if (!store.ok()) return store.status();
  const Arguments& arguments = invocation.arguments();
  const absl::Status done =
      Act(*store, arguments.Text("JOB"), arguments.Text("reason"), invocation.call());
  if (done.ok()) return kExitDone;
  // A record of a newer format has the same code as "no round is running", but is no plain no.
  const bool idle = absl::IsFailedPrecondition(done) &&
                    GetJobStatus(*store, arguments.Text("JOB"), invocation.call()).ok();
  return idle ? WithExitCode(done, kExitNo) : AbsenceIsNo(done);
}

}  // namespace

Command StatusCommand() {
  return {.name = "status",
          .summary = "Show a job's state, nodes and timeline",
          .arguments = {"JOB"},
          .options = {{"json", "", "Print one line of JSON"},
                      {"watch", "", "Print it again whenever it changes"}},
          .details =
              "Exits with 1 if there is no such job. With --watch it waits for one, and runs\n"
              "until it is interrupted, or for --timeout.",
          .run = Status};
}

Command JobsCommand() {
  return {.name = "jobs",
          .summary = "List the jobs that the store has a record of",
          .options = {{"json", "", "Print an array of what status --json prints"}},
          .run = Jobs};
}

Command RestartCommand() {
  return {.name = "restart",
          .summary = "End a job's round, so that its nodes form a new one",
          .arguments = {"JOB"},
          .options = {{"reason", "TEXT", "For the nodes and the timeline"}},
          .details = "It spends none of the job's restarts. Exits with 1 if no round is running.",
          .run = Intervene<RestartJob>};
}

Command StopCommand() {
  return {.name = "stop",
          .summary = "End a job as failed, and release its nodes and spares",
          .arguments = {"JOB"},
          .options = {{"reason", "TEXT", "For the nodes and the timeline"}},
          .details = "A job that has ended stays as it is. Exits with 1 if there is no such job.",
          .run = Intervene<StopJob>};
}

}  // namespace muster::cli
