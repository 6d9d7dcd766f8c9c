#include "cli/signals.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>

#include "base/status.h"
#include "base/worker.h"
#include "cli/exit_code.h"
#include "cli/output.h"

namespace muster::cli {
namespace {

using Clock = std::chrono::steady_clock;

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

StopOnSignal::StopOnSignal() {
  sem_init(&wake, 0, 0);
  const absl::Status started = core::StartThread(thread_, "muster-signals", [] {
    while (sem_wait(&wake) != 0) {
    }
    if (stop_signal != 0) stop_source.request_stop();
  });
  if (!started.ok()) {
    Tell(core::MessageOf(started));
    _exit(ExitCodeFor(started));
  }

  std::signal(SIGPIPE, SIG_IGN);
  struct sigaction action {};
  action.sa_handler = OnSignal;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  if (!IsIgnored(SIGHUP)) sigaction(SIGHUP, &action, nullptr);
}

StopOnSignal::~StopOnSignal() {
  sem_post(&wake);
  thread_.join();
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

std::stop_token StopOnSignal::token() const { return stop_source.get_token(); }

int StopSignal() { return stop_signal; }

}  // namespace muster::cli
