#include "launch/process_group.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "core/log.h"
#include "core/status.h"
#include "core/text.h"
#include "core/worker.h"

namespace muster::launch {
namespace {

// The worker is named too, because programs such as timeout(1) move to a group of their own.
constexpr const char* kGuardScript =
    "trap '' HUP INT QUIT TERM USR1 USR2 PIPE ALRM TSTP TTIN TTOU; read -r worker; read -r end; "
    "kill -s KILL -- ${worker:+-$worker $worker} 0";

constexpr Duration kLongestWait = std::chrono::days(36'500);  // More would overflow the clock.
constexpr Duration kCloseWait{10'000};
constexpr int kUnknownExitCode = 255;

// A zombie holds nothing any more, unless some of its threads are still on their way out.
bool HoldsResources(pid_t pid) {
  const Fd file(open(("/proc/" + std::to_string(pid) + "/stat").c_str(), O_RDONLY | O_CLOEXEC));
  char buffer[1024];
  const ssize_t size = file ? read(file.get(), buffer, sizeof buffer) : 0;
  if (size <= 0) return false;
  const std::string line(buffer, size);
  const std::vector<std::string> fields = absl::StrSplit(line.substr(line.rfind(')') + 2), ' ');
  constexpr std::size_t kState = 0, kThreads = 17;
  return fields.size() > kThreads && (fields[kState] != "Z" || fields[kThreads] != "1");
}

// Whether a process other than these two lives in the group of either. kill(2) cannot tell: it
// counts zombies, which stay for good where the first process of a container reaps nothing.
bool OthersRemain(pid_t guard, pid_t worker) {
  DIR* folder = opendir("/proc");
  if (folder == nullptr) return false;
  bool found = false;
  while (const dirent* entry = found ? nullptr : readdir(folder)) {
    const pid_t pid = std::atoi(entry->d_name);
    if (pid <= 0 || pid == guard || pid == worker) continue;
    const pid_t group = getpgid(pid);
    found = (group == guard || group == worker) && HoldsResources(pid);
  }
  closedir(folder);
  return found;
}

void Reap(pid_t pid) {
  while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
}

bool ChildrenAreDiscarded() {
  struct sigaction action {};
  sigaction(SIGCHLD, nullptr, &action);
  return action.sa_handler == SIG_IGN || (action.sa_flags & SA_NOCLDWAIT) != 0;
}

}  // namespace

absl::StatusOr<std::shared_ptr<ProcessGroup>> ProcessGroup::Start(const Program& program,
                                                                  Options options) {
  if (ChildrenAreDiscarded()) {
    return absl::FailedPreconditionError(
        "this process ignores SIGCHLD, so a worker's exit code would be lost");
  }
  auto group = std::make_shared<ProcessGroup>();
  group->options_ = std::move(options);
  if (absl::Status guarded = group->StartGuard(); !guarded.ok()) return guarded;
  if (group->options_.foreground) group->terminal_ = Fd(open("/dev/tty", O_RDWR | O_CLOEXEC));
  group->TakeTerminal();

  const absl::StatusOr<pid_t> worker = Spawn(program, group->guard_, Signals::kDefault);
  if (!worker.ok()) {
    group->ReturnTerminal();
    group->ReapGuard();
    return worker.status();
  }
  group->worker_ = *worker;
  const std::string line = std::to_string(*worker) + "\n";
  send(group->lifeline_.get(), line.data(), line.size(), MSG_NOSIGNAL);
  group->watcher_ = core::StartThread("muster-child", [group] { group->Watch(); });
  return group;
}

absl::Status ProcessGroup::StartGuard() {
  // A socket rather than a pipe: a worker may kill its group, and that must raise no SIGPIPE here.
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return SystemError(errno, "cannot make a worker's guard");
  }
  const Fd first(ends[0]), second(ends[1]);
  absl::StatusOr<Fd> ours = Duplicate(first.get());
  const absl::StatusOr<Fd> theirs = Duplicate(second.get());
  const absl::StatusOr<Fd> null = OpenFile("/dev/null", O_WRONLY);
  for (const absl::Status& status : {ours.status(), theirs.status(), null.status()}) {
    if (!status.ok()) return status;
  }
  const absl::StatusOr<pid_t> guard = Spawn({.argv = {"/bin/sh", "-c", kGuardScript, "guard"},
                                             .working_dir = "/",
                                             .streams = {theirs->get(), null->get(), null->get()}},
                                            0, Signals::kBlocked);
  if (!guard.ok()) {
    return absl::FailedPreconditionError("a worker's guard: " + core::MessageOf(guard.status()));
  }
  guard_ = *guard;
  lifeline_ = *std::move(ours);
  return absl::OkStatus();
}

void ProcessGroup::ReapGuard() {
  kill(guard_, SIGKILL);
  Reap(guard_);
  lifeline_ = Fd();
}

void ProcessGroup::TakeTerminal() {
  const core::SignalsBlocked no_sigttou;
  if (terminal_ && tcgetpgrp(terminal_.get()) == getpgrp()) tcsetpgrp(terminal_.get(), guard_);
}

void ProcessGroup::ReturnTerminal() {
  const core::SignalsBlocked no_sigttou;
  if (!terminal_) return;
  const pid_t holder = tcgetpgrp(terminal_.get());
  if (holder == guard_ || holder == worker_) tcsetpgrp(terminal_.get(), getpgrp());
}

void ProcessGroup::SignalAll(int signal) const {
  if (killed_) return;
  const pid_t present_group = getpgid(worker_);
  if (present_group != guard_ && present_group != worker_) kill(worker_, signal);
  kill(-worker_, signal);
  kill(-guard_, signal);
}

bool ProcessGroup::SignalWorker(int signal) {
  const std::lock_guard lock(mutex_);
  return !worker_ended_ && kill(worker_, signal) == 0;
}

void ProcessGroup::Terminate(Duration grace) {
  const std::lock_guard lock(mutex_);
  if (killed_) return;
  if (grace <= Duration::zero()) {
    SignalAll(SIGKILL);
    kill_at_ = Clock::now();
    changed_.notify_all();
  } else if (!kill_at_) {
    SignalAll(SIGTERM);
    SignalAll(SIGCONT);  // A suspended process would not act on it.
    kill_at_ = Clock::now() + std::min(grace, kLongestWait);
    timer_ = core::StartThread("muster-grace", [this] { KillAfterGrace(); });
  }
}

void ProcessGroup::KillAfterGrace() {
  std::unique_lock lock(mutex_);
  const Clock::time_point deadline = *kill_at_;
  changed_.wait_until(lock, deadline, [&] { return killed_ || *kill_at_ < deadline; });
  SignalAll(SIGKILL);
}

void ProcessGroup::OnWorkerSuspended(int signal) {
  if (signal == SIGSTOP && !terminal_) return;
  if (!terminal_) {
    core::Log(LogLevel::kWarning, "process " + std::to_string(worker_) +
                                      " is suspended; it may have tried to use the terminal");
    return;
  }
  // The shell knows only of this process, so it gets its prompt back once this one stops too.
  ReturnTerminal();
  sigset_t suspend;
  sigemptyset(&suspend);
  sigaddset(&suspend, SIGTSTP);
  pthread_sigmask(SIG_UNBLOCK, &suspend, nullptr);
  raise(SIGTSTP);
  pthread_sigmask(SIG_BLOCK, &suspend, nullptr);
  TakeTerminal();
  const std::lock_guard lock(mutex_);
  SignalAll(SIGCONT);
}

ExitStatus ProcessGroup::WaitForWorker() {
  while (true) {
    siginfo_t info{};
    if (waitid(P_PID, worker_, &info, WEXITED | WSTOPPED | WNOWAIT) != 0) {
      if (errno == EINTR) continue;
      core::Log(LogLevel::kError, "other code took the exit code of process " +
                                      std::to_string(worker_) + ", so it counts as failed");
      return {.code = kUnknownExitCode};
    }
    const int status = info.si_status;
    if (info.si_code == CLD_EXITED) return {.code = status};
    if (info.si_code == CLD_KILLED || info.si_code == CLD_DUMPED) {
      return {.code = 128 + status, .signal = status};
    }
    waitid(P_PID, worker_, &info, WSTOPPED | WNOHANG);
    OnWorkerSuspended(status);
  }
}

void ProcessGroup::Watch() {
  const ExitStatus status = WaitForWorker();
  std::unique_lock lock(mutex_);
  worker_ended_ = true;
  lock.unlock();
  if (options_.on_exit) options_.on_exit(status);

  Duration pause{1};
  const auto others_remain = [&] {
    if (!OthersRemain(guard_, worker_)) return false;
    std::this_thread::sleep_for(pause);
    pause = std::min(2 * pause, Duration(50));
    return true;
  };
  const auto in_grace = [&] {
    const std::lock_guard held(mutex_);
    return kill_at_ && Clock::now() < *kill_at_;
  };
  // A wrapper script dies of TERM at once, while the program under it may be saving its state.
  while (in_grace() && others_remain()) {
  }

  ReturnTerminal();
  lock.lock();
  SignalAll(SIGKILL);
  killed_ = true;
  changed_.notify_all();
  lock.unlock();
  if (timer_.joinable()) timer_.join();
  while (others_remain()) {
  }
  ReapGuard();
  Reap(worker_);

  lock.lock();
  exit_ = status;
  changed_.notify_all();
}

std::optional<ExitStatus> ProcessGroup::Poll() const {
  const std::lock_guard lock(mutex_);
  return exit_;
}

absl::StatusOr<ExitStatus> ProcessGroup::Wait(const CallOptions& options) const {
  const Duration timeout = std::clamp(options.timeout.value_or(kForever), {}, kLongestWait);
  std::unique_lock lock(mutex_);
  if (changed_.wait_for(lock, options.stop, timeout, [&] { return exit_.has_value(); })) {
    return *exit_;
  }
  if (options.stop.stop_requested()) return core::StoppedError();
  return absl::DeadlineExceededError((worker_ended_ ? "a child of process " : "process ") +
                                     std::to_string(worker_) + " is still running after " +
                                     core::FormatDuration(timeout));
}

void ProcessGroup::Close() {
  Terminate(Duration::zero());
  const absl::StatusOr<ExitStatus> ended = Wait({.timeout = kCloseWait});
  if (ended.ok()) return watcher_.join();
  // Stuck in the kernel, as in a driver. The thread owns this object and reaps it in the end.
  core::Log(LogLevel::kWarning, "in spite of SIGKILL, " + core::MessageOf(ended.status()));
  watcher_.detach();
}

}  // namespace muster::launch
