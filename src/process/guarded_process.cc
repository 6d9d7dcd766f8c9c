#include "process/guarded_process.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <utility>

#include "base/log.h"
#include "base/worker.h"
#include "io/files.h"
#include "process/orphans.h"

namespace muster::process {
namespace {

ExitStatus FromWaitStatus(int status) {
  if (WIFEXITED(status)) return {.code = WEXITSTATUS(status)};
  return {.code = 128 + WTERMSIG(status), .signal = WTERMSIG(status)};
}

ssize_t ReceiveReport(int socket, Report& report, int flags) {
  ssize_t size = 0;
  // A guard that exits with requests unread causes one ECONNRESET, ahead of its last reports.
  do {
    size = recv(socket, &report, sizeof report, flags);
  } while (size < 0 && (errno == EINTR || errno == ECONNRESET));
  return size;
}

// Other code may have reaped it, which does no harm: the worker's result came by the socket.
int ReapGuard(pid_t guard) {
  int status = 0;
  while (waitpid(guard, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

}  // namespace

BootTime DeadlineClock::TimeAsleep() {
  const BootTime boot = BootNow();
  return boot - std::chrono::steady_clock::now().time_since_epoch();
}

BootTime DeadlineClock::Convert(core::TimePoint deadline) {
  // The steady clock stands still while the machine sleeps. A sleep since the last deadline may
  // have come after this refresh was sent, so it must not lengthen the lease.
  return deadline.time_since_epoch() + std::exchange(asleep_, TimeAsleep());
}

absl::StatusOr<std::unique_ptr<GuardedProcess>> GuardedProcess::Start(const Program& program,
                                                                      const GuardOptions& options) {
  const absl::StatusOr<std::string> file = FindProgram(program);
  if (!file.ok()) return file.status();
  const ExecArguments exec(program);
  absl::StatusOr<core::Pipe> sockets = core::MakeMessagePipe();
  if (!sockets.ok()) return sockets.status();

  std::unique_ptr<GuardedProcess> process(new GuardedProcess());
  process->socket_ = std::move(sockets->read);
  if (options.foreground) process->terminal_ = core::Fd(open("/dev/tty", O_RDWR | O_CLOEXEC));
  const GuardPlan plan{.file = file->c_str(),
                       .argv = exec.argv(),
                       .env = exec.env(),
                       .working_dir = program.working_dir.c_str(),
                       .streams = program.streams,
                       .take_terminal = tcgetpgrp(process->terminal_.get()) == getpgrp(),
                       .own_session = options.own_session,
                       .grace = std::min(options.grace, kLongestGrace),
                       .deadline = options.deadline,
                       .scratch_folder = options.scratch_folder.c_str(),
                       .owner = getpid(),
                       .socket = sockets->write.get(),
                       .held_fd = options.held_fd};
  {
    const core::SignalsBlocked blocked;
    const pid_t guard = _Fork();  // Unlike fork, it runs no other library's handlers.
    if (guard == 0) RunGuard(plan);
    if (guard < 0) return ExplainStartError(errno, program);
    process->guard_ = guard;
  }
  sockets->write = core::Fd();

  Report report{.kind = Report::Kind::kNotStarted, .value = ECHILD};
  ReceiveReport(process->fd(), report, 0);
  process->group_ = report.group;
  if (report.kind == Report::Kind::kStarted) {
    process->worker_ = report.value;
    return process;
  }
  process->ReturnTerminal();
  ReapGuard(std::exchange(process->guard_, 0));
  return ExplainStartError(report.value, program);
}

GuardedProcess::~GuardedProcess() {
  if (gone()) return;
  Send(Request::Kind::kKill);
  ReturnTerminal();
}

void GuardedProcess::Send(Request::Kind kind, std::int64_t value) const {
  const Request request{kind, value};
  send(socket_.get(), &request, sizeof request, MSG_NOSIGNAL | MSG_DONTWAIT);
}

std::optional<Report> GuardedProcess::Receive() {
  if (gone()) return std::nullopt;
  Report report;
  const ssize_t size = ReceiveReport(socket_.get(), report, MSG_DONTWAIT);
  if (size < 0) return std::nullopt;
  if (size == 0 && exit_) {
    ReturnTerminal();
    if (WIFSIGNALED(ReapGuard(std::exchange(guard_, 0)))) KillOrphans();
    return std::nullopt;
  }
  if (size == 0) {
    core::Log(LogLevel::kError, "the guard of process " + std::to_string(worker_) + " was killed");
    kill(-group_, SIGKILL);
    report = {Report::Kind::kExited, SIGKILL};
  }
  if (report.kind == Report::Kind::kExited) exit_ = FromWaitStatus(report.value);
  if (report.kind == Report::Kind::kHelpersKilled) {
    output_cut_ = report.value != 0;
    core::Log(LogLevel::kWarning, "process " + std::to_string(worker_) +
                                      " succeeded, but what it had started was still running "
                                      "after the grace period, and is killed");
  }
  if (report.kind == Report::Kind::kSuspended && report.value != SIGSTOP && !terminal_) {
    core::Log(LogLevel::kWarning, "process " + std::to_string(worker_) +
                                      " is suspended; it may have tried to use the terminal");
  }
  return report;
}

void GuardedProcess::PassTerminal(pid_t from, pid_t to) const {
  const core::SignalsBlocked no_sigttou;
  if (terminal_ && tcgetpgrp(terminal_.get()) == from) tcsetpgrp(terminal_.get(), to);
}

void GuardedProcess::ReturnTerminal() const {
  PassTerminal(group_, getpgrp());
  PassTerminal(worker_, getpgrp());  // A shell makes a group of its own.
}

void GuardedProcess::SuspendOwner() const {
  Send(Request::Kind::kPause);
  // The user's shell knows only of this process, so it gets its prompt back once this one stops.
  ReturnTerminal();
  sigset_t suspend, before;
  sigemptyset(&suspend);
  sigaddset(&suspend, SIGTSTP);
  pthread_sigmask(SIG_UNBLOCK, &suspend, &before);
  raise(SIGTSTP);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  PassTerminal(getpgrp(), group_);
}

}  // namespace muster::process
