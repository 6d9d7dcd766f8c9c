#include "cli/locked_program.h"

#include <poll.h>
#include <semaphore.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <ctime>
#include <utility>

#include "cli/exit_code.h"
#include "cli/signals.h"
#include "core/log.h"
#include "core/status.h"
#include "core/text.h"
#include "muster/container.h"

namespace muster::cli {
namespace {

constexpr Duration kDefaultMaxPause{60'000};
// Short, because by then another holder may be running.
constexpr Duration kGracePeriod{2'000};

constexpr std::array kRelayed = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
constexpr std::array kSuspending = {SIGTSTP, SIGTTIN, SIGTTOU};

std::array<std::atomic<bool>, NSIG> received{};
sem_t news;  // Posted for a signal, a change of the lock's state, and the program's end.

void NoteSignal(int signal) {
  const int saved_errno = errno;
  received[signal] = true;
  sem_post(&news);
  errno = saved_errno;
}

std::atomic<bool> supervising = false;
std::atomic<bool> asked_to_suspend = false;
std::atomic<bool> container_waits = false;

// At a terminal, the container's thread raises SIGTSTP once the program is suspended, and continues
// the program when that returns. So it is kept here until the lock has been checked.
void OnSuspendingSignal(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const int saved_errno = errno;
  const bool from_container = info->si_code == SI_TKILL && info->si_pid == getpid();
  (from_container ? container_waits : asked_to_suspend) = true;
  sem_post(&news);
  constexpr int kPauseMillis = 5;
  while (from_container && container_waits && supervising) poll(nullptr, 0, kPauseMillis);
  errno = saved_errno;
}

// Returns once this process is continued.
void SuspendThisProcess() {
  struct sigaction plain {};
  struct sigaction before {};
  plain.sa_handler = SIG_DFL;
  sigaction(SIGTSTP, &plain, &before);
  raise(SIGTSTP);
  sigaction(SIGTSTP, &before, nullptr);
}

// Takes over the relayed and the suspending signals while it lives.
class SignalRelay {
 public:
  SignalRelay() {
    sem_init(&news, 0, 0);
    supervising = true;
    std::signal(SIGCHLD, SIG_DFL);  // If ignored, as a parent may leave it, exit codes are lost.
    for (const int signal : kRelayed) {
      sigaction(signal, nullptr, &before_[signal]);
      if (signal == SIGHUP && before_[signal].sa_handler == SIG_IGN) continue;  // Under nohup.
      struct sigaction action {};
      action.sa_handler = NoteSignal;
      action.sa_flags = SA_RESTART;
      sigaction(signal, &action, nullptr);
    }
    for (const int signal : kSuspending) {
      sigaction(signal, nullptr, &before_[signal]);
      if (before_[signal].sa_handler == SIG_IGN) continue;
      struct sigaction action {};
      action.sa_sigaction = OnSuspendingSignal;
      action.sa_flags = SA_RESTART | SA_SIGINFO;
      sigaction(signal, &action, nullptr);
    }
  }
  ~SignalRelay() {
    for (const int signal : kRelayed) sigaction(signal, &before_[signal], nullptr);
    for (const int signal : kSuspending) sigaction(signal, &before_[signal], nullptr);
  }

 private:
  std::array<struct sigaction, NSIG> before_{};
};

void WaitForNews(std::optional<Duration> limit) {
  if (!limit) {
    sem_wait(&news);
    return;
  }
  timespec until{};
  clock_gettime(CLOCK_MONOTONIC, &until);
  const auto nanos = until.tv_nsec + std::chrono::nanoseconds(*limit).count();
  until.tv_sec += nanos / std::nano::den;
  until.tv_nsec = nanos % std::nano::den;
  sem_clockwait(&news, CLOCK_MONOTONIC, &until);
}

// The program may be a shell that waits for the one that does the work.
void SignalGroup(const Container& container, int signal) {
  const pid_t group = container.Poll() ? -1 : getpgid(container.pid());
  if (group <= 1 || group == getpgrp()) return;
  kill(-group, signal);
  // The group's leader is the container's guard, which has to act if this process is killed.
  if (signal == SIGSTOP && group != container.pid()) kill(group, SIGCONT);
}

class Supervisor {
 public:
  Supervisor(const Hold& hold, Container& container, std::string lock, Duration max_pause,
             bool at_terminal)
      : hold_(hold),
        container_(container),
        lock_(std::move(lock)),
        max_pause_(max_pause),
        at_terminal_(at_terminal) {}

  bool suspended() const { return suspended_; }

  // Returns OK once the program has ended, or the reason to end it.
  absl::Status Run(const std::atomic<bool>& ended) {
    for (;;) {
      const bool had_ended = ended;
      if (!had_ended) SuspendBothIfAsked();
      const Hold::State state = hold_.state();
      if (state == Hold::State::kLost) {
        return WithExitCode(core::WithContext(hold_.why_lost(), "lost " + lock_),
                            kExitOtherFailure);
      }
      if (had_ended) return absl::OkStatus();
      SetPaused(state == Hold::State::kInDoubt);
      if (!paused_at_) ContinueProgram();
      if (absl::Status relayed = RelaySignals(); !relayed.ok()) return relayed;
      if (PauseLeft() == Duration::zero()) {
        return core::MarkUnreachable(absl::DeadlineExceededError(
            lock_ + " may be lost: the store has not answered for longer than its TTL and " +
            "--max-pause allow"));
      }
      WaitForNews(PauseLeft());
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  void SuspendProgram() {
    suspended_ = true;
    SignalGroup(container_, SIGSTOP);
  }

  void ContinueProgram() {
    if (!std::exchange(suspended_, false)) return;
    if (at_terminal_) {
      container_waits = false;
    } else {
      SignalGroup(container_, SIGCONT);
    }
  }

  // While this process is suspended nothing refreshes the lease, so the program must not run.
  void SuspendBothIfAsked() {
    const bool asked = asked_to_suspend.exchange(false);
    if (at_terminal_ ? container_waits.load() : asked) {
      SuspendProgram();
      SuspendThisProcess();
    } else if (asked) {
      SignalGroup(container_, SIGSTOP);  // The container takes the terminal back, and then waits.
    }
  }

  void SetPaused(bool paused) {
    if (paused == paused_at_.has_value()) return;
    paused_at_ = paused ? std::optional(Clock::now()) : std::nullopt;
    if (max_pause_ == Duration::zero()) return;
    if (paused) SuspendProgram();
    core::Log(LogLevel::kWarning, lock_ + (paused ? " is in doubt, so the program is suspended"
                                                  : " is still held, so the program goes on"));
  }

  std::optional<Duration> PauseLeft() const {
    if (!paused_at_) return std::nullopt;
    const Duration spent = std::chrono::floor<Duration>(Clock::now() - *paused_at_);
    return std::max(max_pause_ - spent, Duration::zero());
  }

  absl::Status RelaySignals() {
    for (const int signal : kRelayed) {
      if (!received[signal].exchange(false)) continue;
      if (signal == SIGUSR1 || signal == SIGUSR2) {
        // Not to the group: they would kill the helpers of a program that handles them.
        container_.Signal(signal).IgnoreError();
      } else if (paused_at_) {
        return WithExitCode(absl::CancelledError("interrupted while " + lock_ + " was in doubt"),
                            kExitSignalBase + signal);
      } else {
        SignalGroup(container_, signal);
      }
    }
    return absl::OkStatus();
  }

  const Hold& hold_;
  Container& container_;
  std::string lock_;
  Duration max_pause_;
  bool at_terminal_;
  bool suspended_ = false;
  std::optional<Clock::time_point> paused_at_;
};

}  // namespace

absl::StatusOr<int> RunLockedProgram(const Hold& hold, const LockedProgram& program) {
  const SignalRelay relay;
  if (StopSignal() != 0) return core::StoppedError();  // It came just before the relay.
  const Subscription changes = hold.Subscribe([](Hold::State /*state*/) { sem_post(&news); });

  const bool at_terminal = tcgetpgrp(STDIN_FILENO) == getpgrp();
  std::atomic<bool> ended = false;
  auto container =
      Container::Create({.argv = program.argv,
                         .env = {{"MUSTER_LOCK_KEY", hold.key()},
                                 {"MUSTER_LOCK_TOKEN", std::to_string(hold.fencing_token())}},
                         .foreground = at_terminal,
                         .grace_period = kGracePeriod,
                         .on_exit = [&ended](ExitStatus /*status*/) {
                           ended = true;
                           sem_post(&news);
                         }});
  if (!container.ok()) return container.status();
  if (const absl::Status started = container->Start(); !started.ok()) {
    return WithExitCode(started, absl::IsNotFound(started) ? kExitNotFound : kExitCannotRun);
  }

  // At a terminal, suspending the program would suspend this process too, as Ctrl-Z does.
  const Duration max_pause =
      at_terminal ? Duration() : program.max_pause.value_or(kDefaultMaxPause);
  Supervisor supervisor(hold, *container, "lock " + core::Quote(program.lock_name), max_pause,
                        at_terminal);
  const absl::Status verdict = supervisor.Run(ended);
  // To act on SIGTERM it would have to be continued, perhaps beside another holder.
  if (supervisor.suspended()) container->Kill({.timeout = Duration::zero()}).IgnoreError();
  supervising = false;
  const absl::StatusOr<ExitStatus> exit = verdict.ok() ? container->Wait() : container->Stop();
  if (!verdict.ok()) return verdict;
  if (!exit.ok()) return exit.status();
  return exit->code;
}

}  // namespace muster::cli
