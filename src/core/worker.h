// Threads that the library starts.
#pragma once

#include <csignal>
#include <cstddef>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "core/loop.h"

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

// A named thread with all signals blocked. `name` is a literal of at most 15 characters.
std::thread StartThread(const char* name, Task body);

// For `work` that cannot be interrupted: its thread is left to end by itself. `done` runs there,
// unless this is cancelled first. Cancelling waits for a running `done`, and never for `work`.
template <class T, class Work>
Pending RunAside(const char* name, Work work, Done<T> done) {
  struct Asker {
    std::mutex mutex;
    Done<T> done;
  };
  const auto asker = std::make_shared<Asker>();
  asker->done = std::move(done);
  StartThread(name, [asker, work = std::move(work)] {
    absl::StatusOr<T> result = work();
    const std::lock_guard lock(asker->mutex);
    if (asker->done) std::exchange(asker->done, nullptr)(std::move(result));
  }).detach();
  return Pending([asker] {
    const std::lock_guard lock(asker->mutex);
    asker->done = nullptr;
  });
}

// Runs tasks in order, and destroys them, on a thread that starts with the first. Thread-safe.
class Worker {
 public:
  explicit Worker(const char* name);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  // Runs what is queued. Called from a task, it returns at once and the thread is joined later.
  ~Worker();

  void Post(Task task);
  // Waits for the tasks posted so far, unless called from one.
  void Flush(Duration limit = kForever);
  bool IsCurrent() const;
  std::size_t backlog() const;

 private:
  struct Queue;
  static void Main(Queue& queue);

  const char* name_;
  std::shared_ptr<Queue> queue_;
};

}  // namespace muster::core
