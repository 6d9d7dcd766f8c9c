// The event loop that all of a connection's state machines run on.
#pragma once

#include <semaphore.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/task.h"

namespace muster::core {

// Holds a caller's thread until its call is over.
class Latch {
 public:
  Latch();
  Latch(const Latch&) = delete;
  Latch& operator=(const Latch&) = delete;
  ~Latch();

  void Open();
  bool IsOpen() const { return open_; }
  void Wait();

 private:
  sem_t opened_{};  // Cheaper than a condition variable, and std::latch spins.
  std::atomic<bool> open_{false};
};

// A lock, a thread and timers. Code is "on the loop" while it holds the lock: in a timer, a posted
// task, a poller's event, or inside Run. Such code needs no other locking, must not block, and
// never runs or destroys a user's callback. Run borrows the caller's thread, which saves a
// hand-over.
class Loop {
 public:
  // Where the thread sleeps, so that a back end's I/O needs no thread of its own.
  class Poller {
   public:
    virtual ~Poller() = default;
    // Off the loop: returns at an event, a Wake or `until`.
    virtual void Wait(TimePoint until) = 0;
    // On the loop: handles what Wait found.
    virtual void Dispatch() = 0;
    // From any thread: ends the current Wait, or else the next.
    virtual void Wake() = 0;
    // On the loop: true if it may go unattended for a moment, since nothing urgent is expected.
    virtual bool Quiet() const { return false; }
  };

  static std::shared_ptr<Loop> Create(std::unique_ptr<Poller> poller = nullptr);
  // Time stands still except in Advance. Driven from one thread, a seed fixes all that it does.
  static std::shared_ptr<Loop> CreateManual(std::uint64_t seed);

  // Not on the loop itself. Tasks and timers that have not run are dropped.
  ~Loop();

  // Not OK if the thread could not be started. Then only Run and Request do anything.
  const absl::Status& status() const { return status_; }

  // From any thread: runs `work` on the loop now, and then the tasks that it posted.
  void Run(absl::FunctionRef<void()> work);
  // Off the loop: runs `start` on the loop, and waits for `done`. For requests, which are short.
  //
  // A caller that asks again and again, alone, waits in the poller itself, and so needs no other
  // thread. With many callers the loop's thread starts all their requests, in bursts, since taking
  // turns at the lock would cost more than the requests do.
  void Request(absl::FunctionRef<void()> start, Latch& done);
  // From any thread: runs `task` on the loop soon, in order. It never blocks on the loop's lock.
  void Post(Task task);
  // From any thread.
  TimePoint Now() const;
  // The time of day. On a manual loop it moves with Now().
  std::chrono::system_clock::time_point WallNow() const;
  bool manual() const { return manual_; }
  // Off the loop, manual loops only: moves time on, running each timer at its own moment.
  void Advance(Duration by);

  // On the loop. Timers due at the same moment run in the order they were set.
  Pending At(TimePoint when, Task task);
  Pending After(Duration wait, Task task) { return At(Later(Now(), wait), std::move(task)); }
  Pending Soon(Task task) { return At(Now(), std::move(task)); }
  std::uint64_t Random();
  double RandomFraction();                       // In [0, 1).
  int& parked_calls() { return parked_calls_; }  // The threads that are blocked in Await.

 private:
  class Turn;
  using TimerKey = std::pair<TimePoint, std::uint64_t>;

  Loop(std::unique_ptr<Poller> poller, bool manual, std::uint64_t seed);
  bool OnLoop() const { return holder_.load() == std::this_thread::get_id(); }
  void Main();
  void Drain();
  void PollUntil(Latch& done);
  void WakeIfNeeded();
  bool Idle() const { return parked_calls_ == 0 && poller_->Quiet(); }
  TimePoint NextWake() const;

  std::unique_ptr<Poller> poller_;
  const bool manual_;
  std::atomic<TimePoint> manual_now_;

  std::mutex mutex_;
  std::atomic<std::thread::id> holder_{};
  std::map<TimerKey, Task> timers_;
  std::uint64_t timers_set_ = 0;
  TimePoint sleeping_until_ = TimePoint::max();
  std::mt19937_64 random_;
  int parked_calls_ = 0;
  bool stopping_ = false;

  std::atomic<int> requests_{0};  // Under way.
  TimePoint last_request_{};
  std::unique_ptr<Poller> nap_;  // Where the thread sleeps while the poller is lent.
  bool lent_ = false;            // The thread keeps out of the poller, for a caller to use.
  bool borrowed_ = false;        // A caller is using it.

  std::mutex posted_mutex_;
  std::vector<Task> posted_;
  bool draining_ = false;  // Somebody will look at posted_ before sleeping.

  std::thread thread_;
  absl::Status status_;
};

}  // namespace muster::core
