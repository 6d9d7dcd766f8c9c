// One run of a worker: its process group, the guard in it, and the thread that watches it.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "absl/status/statusor.h"
#include "launch/files.h"
#include "launch/spawn.h"
#include "muster/container.h"

namespace muster::launch {

// The guard leads the group. It starts first, and kills the group when the pipe from this process
// closes, so there is no moment at which a worker is unguarded. Neither it nor the worker is reaped
// before the last signal is sent, so a signal never reaches a reused id. Thread-safe.
class ProcessGroup {
 public:
  struct Options {
    bool foreground = false;
    std::function<void(ExitStatus)> on_exit{};
  };

  static absl::StatusOr<std::shared_ptr<ProcessGroup>> Start(const Program& program,
                                                             Options options);

  pid_t pid() const { return worker_; }
  std::optional<ExitStatus> Poll() const;
  absl::StatusOr<ExitStatus> Wait(const CallOptions& options) const;

  // False if the worker has ended.
  bool SignalWorker(int signal);
  // Sends TERM, and KILL after `grace`; with none, KILL at once. It does not wait.
  void Terminate(Duration grace);
  // Kills the group and lets go of the threads. Call it once, last.
  void Close();

 private:
  using Clock = std::chrono::steady_clock;

  absl::Status StartGuard();
  void SignalAll(int signal) const;  // Needs mutex_.
  void KillAfterGrace();
  void Watch();
  ExitStatus WaitForWorker();
  void OnWorkerSuspended(int signal);
  void TakeTerminal();
  void ReturnTerminal();
  void ReapGuard();

  Options options_;
  Fd lifeline_, terminal_;
  pid_t guard_ = 0, worker_ = 0;
  std::thread watcher_, timer_;

  mutable std::mutex mutex_;
  mutable std::condition_variable_any changed_;
  std::optional<Clock::time_point> kill_at_;
  bool worker_ended_ = false;
  bool killed_ = false;  // The last signal has been sent.
  std::optional<ExitStatus> exit_;
};

}  // namespace muster::launch
