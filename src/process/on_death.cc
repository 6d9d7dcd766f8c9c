#include "process/on_death.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "base/worker.h"
#include "process/signal_safe.h"

namespace muster::process {
namespace {

// It may make only async-signal-safe calls.
[[noreturn]] void AwaitDeath(pid_t parent, const char* file, const ExecArguments& exec) {
  setsid();  // So that what is aimed at the parent's group misses it.
  const int null = open("/dev/null", O_RDWR);
  for (int stream = 0; stream <= STDERR_FILENO; ++stream) dup2(null, stream);
  closefrom(STDERR_FILENO + 1);
  Rename("lease-guard");
  sigset_t signals;
  sigfillset(&signals);
  prctl(PR_SET_PDEATHSIG, SIGHUP);
  while (getppid() == parent) sigwaitinfo(&signals, nullptr);
  sigemptyset(&signals);
  // A last SIGHUP may be pending, and this drops it.
  std::signal(SIGHUP, SIG_IGN);
  sigprocmask(SIG_SETMASK, &signals, nullptr);
  prctl(PR_SET_PDEATHSIG, 0);
  execve(file, exec.argv(), exec.env());
  _exit(127);
}

}  // namespace

OnDeath::~OnDeath() {
  // Other code may have reaped it, and its id may then be another's.
  if (child_ <= 0 || waitpid(child_, nullptr, WNOHANG) != 0) return;
  kill(child_, SIGKILL);
  while (waitpid(child_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

absl::Status OnDeath::Arm(const Program& program) {
  const absl::StatusOr<std::string> file = FindProgram(program);
  if (!file.ok()) return file.status();
  const ExecArguments exec(program);
  const pid_t parent = getpid();
  const core::SignalsBlocked blocked;
  child_ = _Fork();
  if (child_ == 0) AwaitDeath(parent, file->c_str(), exec);
  return child_ > 0 ? absl::OkStatus() : ExplainStartError(errno, program);
}

}  // namespace muster::process
