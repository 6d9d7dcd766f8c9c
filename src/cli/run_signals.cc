#include "cli/run_signals.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "base/worker.h"
#include "cli/exit_code.h"
#include "cli/signals.h"

namespace muster::cli {
namespace {

// timeout(1) sends one request twice in a row: to the process, and to its group.
constexpr Duration kEcho{20};

}  // namespace

absl::Status LauncherSignals::During(const std::function<void()>& body) {
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t ending, taken;
  sigemptyset(&ending);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGQUIT}) {
    if (!IsIgnored(signal)) sigaddset(&ending, signal);
  }
  taken = ending;
  for (const int signal : {SIGUSR1, SIGUSR2, SIGCHLD}) sigaddset(&taken, signal);
  pthread_sigmask(SIG_BLOCK, &taken, nullptr);

  std::atomic<bool> done = false;
  std::thread thread;
  absl::Status started = core::StartThread(thread, "muster-run", [&, main = pthread_self()] {
    body();
    done = true;
    pthread_kill(main, SIGCHLD);
  });
  while (started.ok() && !done) {
    const int signal = sigwaitinfo(&taken, nullptr);
    if (signal > 0 && signal != SIGCHLD) Handle(signal);
    // Orphans become children of the main thread. The guards are the other thread's, and are left
    // to it.
    while (waitpid(-1, nullptr, WNOHANG | __WNOTHREAD) > 0) {
    }
  }
  if (started.ok()) thread.join();
  pthread_sigmask(SIG_UNBLOCK, &ending, nullptr);
  return started;
}

void LauncherSignals::Attach(Launcher* launcher) {
  const std::lock_guard lock(mutex_);
  launcher_ = launcher;
}

void LauncherSignals::Handle(int signal) {
  const std::lock_guard lock(mutex_);
  if (signal == SIGUSR1 || signal == SIGUSR2) {
    if (launcher_ != nullptr) launcher_->Signal(signal);
    return;
  }
  const auto now = std::chrono::steady_clock::now();
  if (signal == first_signal_ && now < last_request_ + kEcho) return;
  last_request_ = now;
  if (++requests_ == 1) {
    first_signal_ = signal;
    stop_.request_stop();
  } else if (requests_ == 2 && launcher_ != nullptr) {
    launcher_->Kill();
  } else {
    _exit(kExitSignalBase + first_signal_);
  }
}

}  // namespace muster::cli
