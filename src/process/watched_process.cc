#include "process/watched_process.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "base/worker.h"

namespace muster::process {
namespace {

constexpr Duration kLongestWait = std::chrono::days(36'500);  // More would overflow the clock.
constexpr Duration kCloseWait{10'000};

}  // namespace

absl::StatusOr<std::shared_ptr<WatchedProcess>> WatchedProcess::Start(
    const Program& program, const GuardOptions& options, std::function<void(ExitStatus)> on_exit) {
  absl::StatusOr<core::Wakeup> closing = core::Wakeup::Create();
  if (!closing.ok()) return closing.status();
  std::shared_ptr<WatchedProcess> self(new WatchedProcess(*std::move(closing)));
  auto process = GuardedProcess::Start(program, options);
  if (!process.ok()) return process.status();
  self->process_ = *std::move(process);
  const absl::Status started = core::StartThread(
      self->thread_, "muster-child",
      [self = self.get(), on_exit = std::move(on_exit)] { self->Watch(on_exit); });
  if (!started.ok()) return started;
  return self;
}

WatchedProcess::~WatchedProcess() {
  if (!thread_.joinable()) return;
  Send(Request::Kind::kKill);
  // It may be stuck in the kernel, as in a driver. Its guard stays until it is gone.
  if (const absl::StatusOr<ExitStatus> ended = Wait({.timeout = kCloseWait}); !ended.ok()) {
    core::Log(LogLevel::kWarning, "in spite of SIGKILL, " + core::MessageOf(ended.status()));
  }
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  closing_.Send();
  thread_.join();
}

void WatchedProcess::Watch(const std::function<void(ExitStatus)>& on_exit) {
  const auto on_report = [&] {
    const std::optional<Report> report = process_->Receive();
    if (report && report->kind == Report::Kind::kSuspended && process_->at_terminal()) {
      process_->SuspendOwner();
      Send(Request::Kind::kResume);
    } else if (report && report->kind == Report::Kind::kExited) {
      std::unique_lock lock(mutex_);
      worker_ended_ = true;
      lock.unlock();
      if (on_exit) on_exit(*process_->exit());
    }
  };
  for (bool over = false; !over;) {
    core::PollSet set;
    set.Add(process_->fd(), POLLIN, on_report);
    closing_.AddTo(set);
    std::move(set).Wait(core::TimePoint::max());
    const std::lock_guard lock(mutex_);
    if (process_->gone()) exit_ = process_->exit();
    over = exit_ || closed_;
    changed_.notify_all();
  }
}

bool WatchedProcess::worker_ended() const {
  const std::lock_guard lock(mutex_);
  return worker_ended_;
}

std::optional<ExitStatus> WatchedProcess::Poll() const {
  const std::lock_guard lock(mutex_);
  return exit_;
}

absl::StatusOr<ExitStatus> WatchedProcess::Wait(const CallOptions& options) const {
  const Duration timeout = std::clamp(options.timeout.value_or(kForever), {}, kLongestWait);
  std::unique_lock lock(mutex_);
  if (changed_.wait_for(lock, options.stop, timeout, [&] { return exit_.has_value(); })) {
    return *exit_;
  }
  if (options.stop.stop_requested()) return core::StoppedError();
  return absl::DeadlineExceededError((worker_ended_ ? "a child of process " : "process ") +
                                     std::to_string(pid()) + " is still running after " +
                                     core::FormatDuration(timeout));
}

}  // namespace muster::process
