#include <unistd.h>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/status.h"
#include "cli/command.h"
#include "cli/job_report.h"

namespace muster::cli {
namespace {

// Short, so that `muster status --watch | head -1` ends even if the job never changes again.
constexpr Duration kOutputCheckGap{500};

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

const Registered kStatus(
    {.name = "status",
     .summary = "Show a job's state, nodes and timeline",
     .arguments = {"JOB"},
     .options = {{"json", "", "Print one line of JSON"},
                 {"watch", "", "Print it again whenever it changes"}},
     .details = "Exits with 1 if there is no such job. With --watch it waits for one, and runs\n"
                "until it is interrupted, or for --timeout.",
     .run = Status});

}  // namespace
}  // namespace muster::cli
