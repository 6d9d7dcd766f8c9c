// A GuardedProcess with a thread that follows it, for callers that block. Thread-safe.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "io/poll_set.h"
#include "process/guarded_process.h"

namespace muster::process {

class WatchedProcess {
 public:
  static absl::StatusOr<std::shared_ptr<WatchedProcess>> Start(
      const Program& program, const GuardOptions& options, std::function<void(ExitStatus)> on_exit);
  // Kills the worker, and waits up to 10 s for it to be gone. `on_exit` is not called afterwards.
  ~WatchedProcess();

  pid_t pid() const { return process_->pid(); }
  void Send(Request::Kind kind, int value = 0) const { process_->Send(kind, value); }
  bool worker_ended() const;
  // These two tell how the worker ended, once nothing is left of it.
  std::optional<ExitStatus> Poll() const;
  absl::StatusOr<ExitStatus> Wait(const CallOptions& options) const;

 private:
  explicit WatchedProcess(core::Wakeup closing) : closing_(std::move(closing)) {}
  void Watch(const std::function<void(ExitStatus)>& on_exit);

  std::unique_ptr<GuardedProcess> process_;
  core::Wakeup closing_;
  std::thread thread_;

  mutable std::mutex mutex_;
  mutable std::condition_variable_any changed_;
  bool worker_ended_ = false, closed_ = false;
  std::optional<ExitStatus> exit_;
};

}  // namespace muster::process
