#include "core/worker.h"

#include <pthread.h>
#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

namespace muster::core {
namespace {

constexpr std::chrono::microseconds kGathering{400};
constexpr int kFlood = 4;

// Joins threads whose Worker was destroyed from one of its own tasks. Each such thread, as its last
// act, takes the place of the one before and joins it; the last is joined at exit.
class Reaper {
 public:
  static void Retire(std::thread self) {
    static Reaper reaper;
    std::thread previous;
    {
      const std::lock_guard lock(reaper.mutex_);
      previous = std::exchange(*reaper.last_, std::move(self));
    }
    if (previous.joinable()) previous.join();
  }

  ~Reaper() {
    if (getpid() != pid_) return;
    const std::lock_guard lock(mutex_);
    if (last_->joinable()) last_->join();
  }

 private:
  const pid_t pid_ = getpid();
  std::mutex mutex_;
  // Never destroyed, because a thread may still retire while the process exits.
  static inline std::thread* const last_ = new std::thread();
};

}  // namespace

SignalsBlocked::SignalsBlocked() {
  sigset_t all;
  sigfillset(&all);
  // A blocked fault would kill the process without running its crash handler.
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
  pthread_sigmask(SIG_BLOCK, &all, &before_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

std::thread StartThread(const char* name, Task body) {
  const SignalsBlocked blocked;
  return std::thread([name, body = std::move(body)]() mutable {
    pthread_setname_np(pthread_self(), name);
    std::move(body)();
  });
}

struct Worker::Queue {
  std::mutex mutex;
  std::condition_variable has_work;
  std::condition_variable progressed;
  std::deque<Task> tasks;
  std::uint64_t posted = 0;
  std::uint64_t finished = 0;
  bool stopping = false;
  std::thread thread;
};

Worker::Worker(const char* name) : name_(name), queue_(std::make_shared<Queue>()) {}

Worker::~Worker() {
  const bool from_task = IsCurrent();
  std::thread thread;
  {
    const std::lock_guard lock(queue_->mutex);
    queue_->stopping = true;
    if (!from_task) thread = std::move(queue_->thread);
  }
  queue_->has_work.notify_one();
  if (thread.joinable()) thread.join();
}

void Worker::Post(Task task) {
  const std::lock_guard lock(queue_->mutex);
  queue_->tasks.push_back(std::move(task));
  ++queue_->posted;
  if (!queue_->thread.joinable()) {
    queue_->thread = StartThread(name_, [queue = queue_] { Main(*queue); });
  }
  queue_->has_work.notify_one();
}

void Worker::Flush(Duration limit) {
  if (IsCurrent()) return;
  std::unique_lock lock(queue_->mutex);
  const auto done = [this, target = queue_->posted] { return queue_->finished >= target; };
  if (limit == kForever) {
    queue_->progressed.wait(lock, done);
  } else {
    queue_->progressed.wait_for(lock, limit, done);
  }
}

bool Worker::IsCurrent() const {
  const std::lock_guard lock(queue_->mutex);
  return queue_->thread.get_id() == std::this_thread::get_id();
}

std::size_t Worker::backlog() const {
  const std::lock_guard lock(queue_->mutex);
  return queue_->tasks.size();
}

void Worker::Main(Queue& queue) {
  std::unique_lock lock(queue.mutex);
  int short_waits = 0;  // In a row.
  for (;;) {
    // In a flood, waking this thread for each task costs more than the tasks, so they may gather.
    if (queue.tasks.empty() && short_waits >= kFlood) {
      lock.unlock();
      std::this_thread::sleep_for(kGathering);
      lock.lock();
      if (std::ssize(queue.tasks) < kFlood) short_waits = 0;
    }
    if (queue.tasks.empty()) {
      const TimePoint idle_since = std::chrono::steady_clock::now();
      queue.has_work.wait(lock, [&] { return queue.stopping || !queue.tasks.empty(); });
      const bool soon = std::chrono::steady_clock::now() - idle_since < kGathering / kFlood;
      short_waits = soon ? short_waits + 1 : 0;
    }
    if (queue.tasks.empty()) break;
    Task task = std::move(queue.tasks.front());
    queue.tasks.pop_front();
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
    ++queue.finished;
    queue.progressed.notify_all();
  }
  std::thread self = std::move(queue.thread);
  lock.unlock();
  if (self.joinable()) Reaper::Retire(std::move(self));
}

}  // namespace muster::core
