// All of this runs in a forked child, and may make only async-signal-safe calls.
#include "process/guard.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <utility>

#include "process/signal_safe.h"

namespace muster::process {
namespace {

using namespace std::chrono_literals;

constexpr int kSocket = 3, kHeld = 4;
// Enough for a tee to pass on a failed worker's last words, and too short to delay a restart.
constexpr auto kGraceAfterFailure = 100ms;
constexpr auto kLongestSweepGap = 1s;

[[noreturn]] void ExecWorker(const GuardPlan& plan, pid_t group, int error_pipe) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // In case the guard itself is killed.
  if (setpgid(0, group) == 0 && (*plan.working_dir == '\0' || chdir(plan.working_dir) == 0)) {
    if (plan.take_terminal) tcsetpgrp(open("/dev/tty", O_RDWR | O_CLOEXEC), group);
    for (int number = 1; number < NSIG; ++number) std::signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    errno = ETIME;
    if (BootNow() < plan.deadline) execve(plan.file, plan.argv, plan.env);
  }
  const int error = errno;
  _exit(write(error_pipe, &error, sizeof error) > 0 ? 127 : 126);
}

class Guard {
 public:
  explicit Guard(const GuardPlan& plan) : plan_(plan), deadline_(plan.deadline) {}

  void Run() {
    const int error = Prepare() ? StartWorker() : errno;
    if (error != 0) return Tell(Report::Kind::kNotStarted, error);
    Tell(Report::Kind::kStarted, worker_);
    for (int fd = 0; fd < kSocket; ++fd) {
      if (fd != timer_ && fd != signals_) close(fd);
    }
    while (Reap()) {
      KeepTime();
      Sleep();
      TakeRequests();
    }
    if (OwnerIsGone() && *plan_.scratch_folder != '\0') RemoveTree(plan_.scratch_folder);
  }

 private:
  bool Prepare() {
    // So that what is aimed at the owner, by its group or its name, misses the guard.
    plan_.own_session ? setsid() : setpgid(0, 0);
    for (int stream = 0; stream < kSocket; ++stream) {
      if (plan_.streams[stream] >= 0) dup2(plan_.streams[stream], stream);
    }
    const int held = fcntl(plan_.held_fd, F_DUPFD, kHeld);
    dup2(plan_.socket, kSocket);
    if (dup2(held, kHeld) < 0) close(kHeld);
    for (const int fd : {kSocket, kHeld}) fcntl(fd, F_SETFD, FD_CLOEXEC);
    closefrom(kHeld + 1);
    Rename("guard");
    struct stat input = {};
    if (fstat(STDIN_FILENO, &input) == 0) stdin_ = input.st_ino;

    std::signal(SIGCHLD, SIG_DFL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, SIGCHLD);  // Another child of the owner may keep the socket open.
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    signals_ = signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK);
    timer_ = timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC);
    return signals_ >= 0 && timer_ >= 0;
  }

  // Returns 0 or an errno.
  int StartWorker() {
    // A child that exits at once founds the worker's group: were the worker its leader, setsid(1)
    // would fork and seem to have finished.
    group_ = _Fork();
    if (group_ == 0) _exit(setpgid(0, 0));
    siginfo_t ended{};
    int ends[2];
    if (group_ < 0 || waitid(P_PID, group_, &ended, WEXITED | WNOWAIT) != 0 ||
        pipe2(ends, O_CLOEXEC) != 0) {
      return errno;
    }
    worker_ = _Fork();
    if (worker_ == 0) ExecWorker(plan_, group_, ends[1]);
    int error = worker_ < 0 ? errno : 0;
    close(ends[1]);
    if (read(ends[0], &error, sizeof error) > 0) waitpid(worker_, nullptr, 0);
    close(ends[0]);
    waitpid(group_, nullptr, 0);
    return error;
  }

  void Tell(Report::Kind kind, int value = 0) const {
    const Report report{kind, value, group_};
    send(kSocket, &report, sizeof report, MSG_NOSIGNAL | MSG_DONTWAIT);
  }

  bool OwnerIsGone() const { return socket_closed_ || getppid() != plan_.owner; }

  // False once there is no descendant.
  bool Reap() {
    int status = 0;
    pid_t child = 0;
    while ((child = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0) {
      if (child != worker_) continue;
      if (WIFSTOPPED(status)) {
        if (!paused_ && !killing_) Tell(Report::Kind::kSuspended, WSTOPSIG(status));
        continue;
      }
      worker_ = 0;
      succeeded_ = status == 0;
      Tell(Report::Kind::kExited, status);
      RestartHelpersGrace();
    }
    // An empty group's id may be given to another.
    if (group_ != 0 && kill(-group_, 0) != 0 && errno == ESRCH) group_ = 0;
    return child == 0;
  }

  void RestartHelpersGrace() {
    if (worker_ != 0 || stopping_) return;
    const auto grace = succeeded_ ? plan_.grace : kGraceAfterFailure;
    kill_at_ = paused_ || grace_held_ ? kNever : BootNow() + grace;
  }

  void SignalAll(int signal, WalkOrder order) const {
    const bool group_first = order == WalkOrder::kParentsFirst;
    if (group_ != 0 && group_first) kill(-group_, signal);
    ForEachDescendantOf(getpid(), order, [&](pid_t pid) {
      if (pid != worker_ && getpgid(pid) != group_) kill(pid, signal);
    });
    // Named apart, since it is known even where /proc lists nothing.
    if (worker_ != 0 && getpgid(worker_) != group_) kill(worker_, signal);
    if (group_ != 0 && !group_first) kill(-group_, signal);
  }

  // Repeated ever more rarely, for a process that was being forked or that somebody has continued.
  void Sweep() {
    SignalAll(SIGSTOP, WalkOrder::kParentsFirst);
    // Children first: the kernel continues a stopped group whose parent dies.
    if (killing_) SignalAll(SIGKILL, WalkOrder::kChildrenFirst);
    sweep_gap_ = std::clamp<BootTime>(2 * sweep_gap_, 2ms, kLongestSweepGap);
    sweep_at_ = BootNow() + sweep_gap_;
  }

  void Pause() {
    if (stopping_ && !killing_) Tell(Report::Kind::kPaused);
    if (stopping_) return Kill();
    if (killing_ || std::exchange(paused_, true)) return;
    sweep_gap_ = {};
    Sweep();
    RestartHelpersGrace();
    Tell(Report::Kind::kPaused);
  }

  void Resume() {
    if (killing_ || !paused_) return;
    if (BootNow() >= deadline_) return Tell(Report::Kind::kPaused);
    paused_ = false;
    sweep_at_ = kNever;
    SignalAll(SIGCONT, WalkOrder::kChildrenFirst);
    RestartHelpersGrace();
  }

  void Stop(int signal) {
    if (paused_) return Kill();  // To act on TERM it would have to run.
    if (killing_ || std::exchange(stopping_, true)) return;
    // A failed worker's helpers are about to be killed anyway.
    if (worker_ == 0 && !succeeded_ && kill_at_ != kNever) return;
    SignalAll(signal, WalkOrder::kChildrenFirst);
    SignalAll(SIGCONT, WalkOrder::kChildrenFirst);  // A suspended process would not act on it.
    kill_at_ = BootNow() + stop_grace_;
  }

  void Kill() {
    if (std::exchange(killing_, true)) return;
    sweep_gap_ = {};
    Sweep();
  }

  bool HasFilter() const {
    bool found = false;
    ForEachDescendantOf(getpid(), WalkOrder::kParentsFirst,
                        [&](pid_t pid) { found |= ReadsAnEndedPipe(pid, stdin_); });
    return found;
  }

  void KeepTime() {
    if (BootNow() >= deadline_) Pause();
    if (BootNow() >= kill_at_ && !killing_) {
      if (succeeded_ && !stopping_) Tell(Report::Kind::kHelpersKilled, HasFilter() ? 1 : 0);
      Kill();
    }
    if (OwnerIsGone()) Kill();
    if (BootNow() >= sweep_at_) Sweep();
  }

  void Sleep() const {
    const BootTime until =
        killing_ ? sweep_at_ : std::min({sweep_at_, kill_at_, paused_ ? kNever : deadline_});
    const itimerspec alarm{.it_interval = {}, .it_value = {until / 1s, (until % 1s).count()}};
    timerfd_settime(timer_, TFD_TIMER_ABSTIME, &alarm, nullptr);
    pollfd ready[] = {
        {timer_, POLLIN, 0}, {signals_, POLLIN, 0}, {socket_closed_ ? -1 : kSocket, POLLIN, 0}};
    poll(ready, std::size(ready), -1);
    signalfd_siginfo taken{};
    while (read(signals_, &taken, sizeof taken) > 0) {
    }
  }

  void TakeRequests() {
    Request request;
    ssize_t size = 0;
    while ((size = recv(kSocket, &request, sizeof request, MSG_DONTWAIT)) > 0) Obey(request);
    socket_closed_ |= size == 0 || errno == ECONNRESET;
  }

  void Obey(const Request& request) {
    const int signal = static_cast<int>(request.value);
    switch (request.kind) {
      case Request::Kind::kRunUntil:
        deadline_ = BootTime(request.value);
        return;
      case Request::Kind::kPause:
        return Pause();
      case Request::Kind::kResume:
        return Resume();
      case Request::Kind::kSignalWorker:
        if (worker_ != 0 && !(paused_ && signal == SIGCONT)) kill(worker_, signal);
        return;
      case Request::Kind::kSignalAll:
        return SignalAll(signal, WalkOrder::kChildrenFirst);
      case Request::Kind::kStop:
        return Stop(signal != 0 ? signal : SIGTERM);
      case Request::Kind::kSetGrace:
        stop_grace_ = std::chrono::milliseconds(request.value);
        if (stopping_ && (worker_ != 0 || succeeded_)) kill_at_ = BootNow() + stop_grace_;
        return;
      case Request::Kind::kKill:
        return Kill();
      case Request::Kind::kHoldGrace:
        grace_held_ = request.value != 0;
        return RestartHelpersGrace();
    }
  }

  const GuardPlan& plan_;
  int signals_ = -1, timer_ = -1;
  ino_t stdin_ = 0;
  pid_t worker_ = 0, group_ = 0;  // Each is 0 once it is gone.
  BootTime stop_grace_ = plan_.grace;
  BootTime deadline_, kill_at_ = kNever, sweep_at_ = kNever, sweep_gap_{};
  bool paused_ = false, stopping_ = false, killing_ = false;
  bool succeeded_ = false, grace_held_ = false, socket_closed_ = false;
};

}  // namespace

BootTime BootNow() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return std::chrono::seconds(now.tv_sec) + BootTime(now.tv_nsec);
}

void RunGuard(const GuardPlan& plan) {
  Guard(plan).Run();
  _exit(0);
}

}  // namespace muster::process
