// Threads that the library starts.
#pragma once

#include <csignal>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "base/task.h"

namespace muster::core {

// Blocks all signals on this thread while it lives. Threads started meanwhile inherit that, so
// the application's handlers never run on them.
class SignalsBlocked {
 public:
  SignalsBlocked();
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked();

 private:
  sigset_t before_{};
};

// Starts `thread`, with all signals blocked. `name` is a literal of at most 15 characters. The
// error is a ResourceExhausted that names the limit; `body` is then destroyed and has not run.
absl::Status StartThread(std::thread& thread, const char* name, Task body);

// Fails as StartThread does, unless `count` more threads can run at once. For use before a library
// that would hang or end the process.
absl::Status CheckSpareThreads(int count);

// For `work` that cannot be interrupted: its thread is left to end by itself. `done` runs there,
// unless this is cancelled first. Cancelling waits for a running `done`, and never for `work`.
// If no thread can be started, `done` gets that error before this returns.
template <class T, class Work>
Pending RunAside(const char* name, Work work, Done<T> done) {
  struct Asker {
    std::mutex mutex;
    Done<T> done;
  };
  const auto asker = std::make_shared<Asker>();
  asker->done = std::move(done);
  std::thread thread;
  absl::Status started = StartThread(thread, name, [asker, work = std::move(work)] {
    absl::StatusOr<T> result = work();
    const std::lock_guard lock(asker->mutex);
    if (asker->done) std::exchange(asker->done, nullptr)(std::move(result));
  });
  started.ok() ? thread.detach() : std::exchange(asker->done, nullptr)(std::move(started));
  return Pending([asker] {
    const std::lock_guard lock(asker->mutex);
    asker->done = nullptr;
  });
}

// Runs tasks in order, and destroys them, on a thread that starts with the first. Thread-safe.
class Worker {
 public:
  // While no thread can be started, tasks stay queued, and each Post calls `on_no_thread`.
  explicit Worker(const char* name, std::function<void()> on_no_thread = nullptr);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  // Runs what is queued. Called from a task, it returns at once and the thread is joined later.
  ~Worker();

  // Starts the thread now, unless it runs already.
  absl::Status Start();
  void Post(Task task);
  // Runs what is queued on the caller's thread, unless the Worker has one of its own.
  void RunHere();
  // Waits for the tasks posted so far, unless called from one or no thread can be started.
  void Flush(Duration limit = kForever);
  bool IsCurrent() const;
  std::size_t backlog() const;

 private:
  struct Queue;
  static void Main(Queue& queue);

  const char* name_;
  std::function<void()> on_no_thread_;
  std::shared_ptr<Queue> queue_;
};

}  // namespace muster::core
