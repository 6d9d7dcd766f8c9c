#include "cli/locked_program.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "cli/exit_code.h"
#include "cli/signals.h"
#include "io/files.h"
#include "io/poll_set.h"
#include "process/guarded_process.h"

namespace muster::cli {
namespace {

using core::TimePoint;
using process::Report;
using process::Request;

constexpr Duration kDefaultMaxPause{60'000};
constexpr Duration kHelpersGrace{10'000};

TimePoint SteadyNow() { return std::chrono::steady_clock::now(); }

sigset_t SignalsToTake() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) sigaddset(&signals, signal);
  for (const int signal : {SIGHUP, SIGTSTP, SIGTTIN, SIGTTOU}) {
    if (!IsIgnored(signal)) sigaddset(&signals, signal);  // As under nohup.
  }
  return signals;
}

// Runs the program for as long as the lock is sure to be held.
class LockedRun {
 public:
  LockedRun(const Hold& hold, const LockedProgram& program, core::Wakeup wakeup, core::Fd signals)
      : hold_(hold),
        program_(program),
        lock_("lock " + core::Quote(program.lock_name)),
        wakeup_(std::move(wakeup)),
        signals_(std::move(signals)) {}

  absl::StatusOr<int> Run() {
    const Subscription changes = hold_.Subscribe([this](Hold::State /*now*/) { wakeup_.Send(); });
    const Subscription renewals = hold_.SubscribeToLeaseDeadline([this](TimePoint deadline) {
      renewed_until_ = process::PauseTime(deadline, hold_.lease().ttl);
      wakeup_.Send();
    });
    while (!process_ ? verdict_.ok() : !process_->gone() && !interrupted_) {
      core::PollSet set;
      wakeup_.AddTo(set);
      set.Add(signals_.get(), POLLIN, [this] { OnSignal(); });
      if (process_) set.Add(process_->fd(), POLLIN, [this] { OnReport(); });
      if (process_ && process_->exit()) HoldGraceForSlowReaders();
      std::move(set).Wait(std::min(look_again_at_, verdict_.ok() ? GiveUpAt() : TimePoint::max()));
      if (verdict_.ok()) FollowLock();
    }
    if (!verdict_.ok()) return verdict_;
    if (process_->output_cut()) {
      return WithExitCode(
          absl::DataLossError("a helper was killed before it had written its output"),
          kExitStreamFailed);
    }
    return process_->exit()->code;
  }

 private:
  // A helper such as tee cannot finish while its output is not being read.
  void HoldGraceForSlowReaders() {
    pollfd streams[] = {{STDOUT_FILENO, POLLOUT, 0}, {STDERR_FILENO, POLLOUT, 0}};
    const bool held = poll(streams, std::size(streams), 0) < std::ssize(streams);
    if (std::exchange(grace_held_, held) != held) {
      process_->Send(Request::Kind::kHoldGrace, held ? 1 : 0);
    }
    look_again_at_ = SteadyNow() + kHelpersGrace / 10;
  }

  TimePoint GiveUpAt() const {
    if (!paused_at_) return TimePoint::max();
    // A pause that the user asked for is no reason to give up.
    return core::Later(std::max(*paused_at_, safe_until_),
                       program_.max_pause.value_or(kDefaultMaxPause));
  }

  void FollowLock() {
    if (hold_.state() == Hold::State::kLost) {
      return End(
          WithExitCode(core::WithContext(hold_.why_lost(), "lost " + lock_), kExitOtherFailure));
    }
    if (const TimePoint until = renewed_until_; until != std::exchange(safe_until_, until)) {
      guard_deadline_ = clock_.Convert(until);
      if (process_) process_->Send(Request::Kind::kRunUntil, guard_deadline_.count());
      may_resume_ = true;
    }
    if (SteadyNow() < safe_until_) {
      if (paused_at_ && std::exchange(may_resume_, false)) process_ ? Resume() : Start();
    } else if (safe_until_ != TimePoint() && SteadyNow() >= GiveUpAt()) {
      End(core::MarkUnreachable(absl::DeadlineExceededError(
          lock_ + " may be lost: the store has not answered for longer than its TTL and " +
          "--max-pause allow")));
    }
  }

  void Start() {
    Environment env = {{"MUSTER_LOCK_KEY", hold_.key()},
                       {"MUSTER_LOCK_TOKEN", std::to_string(hold_.fencing_token())}};
    env.merge(CurrentEnvironment());
    auto started =
        process::GuardedProcess::Start({.argv = program_.argv, .env = std::move(env)},
                                       {.foreground = tcgetpgrp(STDIN_FILENO) == getpgrp(),
                                        .grace = kHelpersGrace,
                                        .deadline = guard_deadline_});
    if (started.ok()) {
      process_ = *std::move(started);
      paused_at_.reset();
    } else if (!absl::IsDeadlineExceeded(started.status())) {
      const bool missing = absl::IsNotFound(started.status());
      End(WithExitCode(started.status(), missing ? kExitNotFound : kExitCannotRun));
    }
  }

  void Resume() {
    paused_at_.reset();
    process_->Send(Request::Kind::kResume);
    if (std::exchange(doubt_told_, false)) {
      core::Log(LogLevel::kWarning, lock_ + " is still held, so the program goes on");
    }
  }

  // With no grace period, since another holder may be running already.
  void End(absl::Status why) {
    verdict_ = std::move(why);
    if (process_) process_->Send(Request::Kind::kKill);
  }

  // While this process is suspended nothing refreshes the lease, so the program must not run.
  void SuspendBoth() {
    process_->SuspendOwner();
    may_resume_ = true;
    if (paused_at_) paused_at_ = SteadyNow();
  }

  void OnReport() {
    const std::optional<Report> report = process_->Receive();
    if (report && report->kind == Report::Kind::kSuspended && process_->at_terminal()) {
      SuspendBoth();
    } else if (report && report->kind == Report::Kind::kPaused) {
      paused_at_ = SteadyNow();
      if (*paused_at_ >= safe_until_ && !std::exchange(doubt_told_, true)) {
        core::Log(LogLevel::kWarning, lock_ + " is in doubt, so the program is suspended");
      }
    }
  }

  void OnSignal() {
    signalfd_siginfo info{};
    if (read(signals_.get(), &info, sizeof info) <= 0) return;
    const int signal = static_cast<int>(info.ssi_signo);
    if (signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU) {
      if (process_) SuspendBoth();
    } else if (signal == SIGUSR1 || signal == SIGUSR2) {
      // Not to all: they would kill the helpers of a program that handles them.
      if (process_) process_->Send(Request::Kind::kSignalWorker, signal);
    } else if (!verdict_.ok()) {
      interrupted_ = true;  // The program outlives SIGKILL.
    } else if (paused_at_) {
      End(WithExitCode(absl::CancelledError("interrupted while " + lock_ + " was in doubt"),
                       kExitSignalBase + signal));
    } else {
      process_->Send(Request::Kind::kSignalAll, signal);
    }
  }

  bool grace_held_ = false;
  TimePoint look_again_at_ = TimePoint::max();
  const Hold& hold_;
  const LockedProgram& program_;
  const std::string lock_;
  const core::Wakeup wakeup_;
  const core::Fd signals_;
  std::atomic<TimePoint> renewed_until_{};  // Set on the callback thread.

  std::unique_ptr<process::GuardedProcess> process_;
  process::DeadlineClock clock_;
  TimePoint safe_until_{};
  process::BootTime guard_deadline_{};
  std::optional<TimePoint> paused_at_ = SteadyNow();  // Also until the program has started.
  bool may_resume_ = false;  // Once for each renewal, since the guard may refuse.
  bool doubt_told_ = false, interrupted_ = false;
  absl::Status verdict_;
};

}  // namespace

absl::StatusOr<int> RunLockedProgram(const Hold& hold, const LockedProgram& program) {
  const sigset_t taken = SignalsToTake();
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, &taken, &before);
  const absl::Cleanup unblock = [&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); };
  if (StopSignal() != 0) return core::StoppedError();  // It came just before they were blocked.
  core::Fd signals(signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals) return core::SystemError(errno, "cannot wait for signals");
  absl::StatusOr<core::Wakeup> wakeup = core::Wakeup::Create();
  if (!wakeup.ok()) return wakeup.status();
  return LockedRun(hold, program, *std::move(wakeup), std::move(signals)).Run();
}

}  // namespace muster::cli
