#include "cli/signals.h"

#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>

#include "base/worker.h"
#include "cli/exit_code.h"

namespace muster::cli {
namespace {

using Clock = std::chrono::steady_clock;

// timeout(1) sends one request twice in a row: to the process, and to its group.
constexpr Duration kEcho{20};

std::stop_source stop_source;
std::atomic<int> stop_signal{0};
std::atomic<Clock::time_point> force_after{Clock::time_point::max()};
sem_t wake;  // A handler may post to a semaphore, but may not run a stop token's callbacks.

void OnSignal(int signal) {
  const int saved_errno = errno;
  int none = 0;
  if (stop_signal.compare_exchange_strong(none, signal)) {
    // timeout(1) and job schedulers send one request as several signals in a row.
    force_after = Clock::now() + std::chrono::seconds{1};
    sem_post(&wake);
  } else if (Clock::now() > force_after.load()) {
    _exit(kExitSignalBase + signal);
  }
  errno = saved_errno;
}

}  // namespace

absl::Status StopOnSignals() {
  sem_init(&wake, 0, 0);
  std::thread thread;
  absl::Status started = core::StartThread(thread, "muster-signals", [source = stop_source] {
    while (sem_wait(&wake) != 0) {
    }
    std::stop_source(source).request_stop();
  });
  if (!started.ok()) return started;
  thread.detach();
  std::signal(SIGPIPE, SIG_IGN);
  struct sigaction action {};
  action.sa_handler = OnSignal;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  if (!IsIgnored(SIGHUP)) sigaction(SIGHUP, &action, nullptr);
  return absl::OkStatus();
}

absl::Status RunTakingSignals(const std::function<void()>& body,
                              const std::function<bool(int)>& pass_on) {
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
  Clock::time_point last_request;
  for (int requests = 0; started.ok() && !done;) {
    const int signal = sigwaitinfo(&taken, nullptr);
    if (signal == SIGUSR1 || signal == SIGUSR2) pass_on(signal);
    const bool echo = signal == stop_signal && Clock::now() < last_request + kEcho;
    if (sigismember(&ending, signal) == 1 && !echo) {
      last_request = Clock::now();
      if (++requests == 1) {
        stop_signal = signal;
        pass_on(signal);
        stop_source.request_stop();
      } else if (requests > 2 || !pass_on(SIGKILL)) {
        _exit(kExitSignalBase + stop_signal);
      }
    }
    // Orphans become children of the main thread. The guards are the other thread's.
    while (waitpid(-1, nullptr, WNOHANG | __WNOTHREAD) > 0) {
    }
  }
  if (started.ok()) thread.join();
  pthread_sigmask(SIG_UNBLOCK, &ending, nullptr);
  return started;
}

bool IsIgnored(int signal) {
  struct sigaction action {};
  sigaction(signal, nullptr, &action);
  return action.sa_handler == SIG_IGN;
}

void WaitForSignal(Duration limit) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_until(lock, stop_source.get_token(),
                                           core::Later(Clock::now(), limit), [] { return false; });
}

std::stop_token StopToken() { return stop_source.get_token(); }

int StopSignal() { return stop_signal; }

}  // namespace muster::cli
