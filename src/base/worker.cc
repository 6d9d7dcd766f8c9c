#include "base/worker.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/status.h"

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

// Counts against the limits on memory while it lives, and uses none.
class Reservation {
 public:
  explicit Reservation(std::size_t bytes)
      : bytes_(bytes),
        start_(mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() {
    if (held()) munmap(start_, bytes_);
  }

  bool held() const { return start_ != MAP_FAILED; }

 private:
  std::size_t bytes_;
  void* start_;
};

std::size_t StackBytes() {
  pthread_attr_t defaults;
  pthread_attr_init(&defaults);
  std::size_t bytes = 0;
  pthread_attr_getstacksize(&defaults, &bytes);
  pthread_attr_destroy(&defaults);
  return bytes;
}

// `start` says whether it started its threads. They may not take the last of the memory, or the
// next allocation would end the process.
absl::Status StartWithinLimits(absl::FunctionRef<bool()> start) {
  constexpr std::size_t kHeadroom = 16 << 20;
  const SignalsBlocked blocked;
  // The system gives one errno for all limits, so memory is tried apart.
  if (Reservation(2 * StackBytes() + kHeadroom).held()) {
    if (start()) return absl::OkStatus();
    if (Reservation(2 * StackBytes()).held()) return TooManyTasksError("cannot start a thread");
  }
  return absl::ResourceExhaustedError("cannot start a thread: " + ErrorText(ENOMEM));
}

}  // namespace

SignalsBlocked::SignalsBlocked() {
  sigset_t all;
  sigfillset(&all);
  // A blocked fault would kill the process without running its crash handler.
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
  pthread_sigmask(SIG_BLOCK, &all, &before_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

absl::Status StartThread(std::thread& thread, const char* name, Task body) {
  return StartWithinLimits([&] {
    try {
      thread = std::thread([name, body = std::move(body)]() mutable {
        pthread_setname_np(pthread_self(), name);
        std::move(body)();
      });
      return true;
    } catch (const std::system_error&) {
      return false;
    }
  });
}

absl::Status CheckSpareThreads(int count) {
  sem_t release;
  sem_init(&release, 0, 0);
  // Not std::thread: one that touches the heap gets an arena, which takes 64 MiB for good.
  const auto wait = [](void* semaphore) -> void* {
    while (sem_wait(static_cast<sem_t*>(semaphore)) != 0) {
    }
    return nullptr;
  };
  std::vector<pthread_t> threads;
  absl::Status status;
  while (status.ok() && std::ssize(threads) < count) {
    pthread_t thread{};
    status =
        StartWithinLimits([&] { return pthread_create(&thread, nullptr, wait, &release) == 0; });
    if (status.ok()) threads.push_back(thread);
  }
  for (std::size_t i = 0; i < threads.size(); ++i) sem_post(&release);
  for (const pthread_t thread : threads) pthread_join(thread, nullptr);
  sem_destroy(&release);
  return status;
}

struct Worker::Queue {
  void RunFirst(std::unique_lock<std::mutex>& lock) {
    Task task = std::move(tasks.front());
    tasks.pop_front();
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
    ++finished;
    progressed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable has_work;
  std::condition_variable progressed;
  std::deque<Task> tasks;
  std::uint64_t posted = 0;
  std::uint64_t finished = 0;
  bool stopping = false;
  std::thread thread;
};

Worker::Worker(const char* name, std::function<void()> on_no_thread)
    : name_(name), on_no_thread_(std::move(on_no_thread)), queue_(std::make_shared<Queue>()) {}

Worker::~Worker() {
  RunHere();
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

absl::Status Worker::Start() {
  const std::lock_guard lock(queue_->mutex);
  if (queue_->thread.joinable()) return absl::OkStatus();
  return StartThread(queue_->thread, name_, [queue = queue_] { Main(*queue); });
}

void Worker::Post(Task task) {
  {
    const std::lock_guard lock(queue_->mutex);
    queue_->tasks.push_back(std::move(task));
    ++queue_->posted;
    if (queue_->thread.joinable()) return queue_->has_work.notify_one();
  }
  if (!Start().ok() && on_no_thread_) on_no_thread_();
}

void Worker::RunHere() {
  std::unique_lock lock(queue_->mutex);
  while (!queue_->thread.joinable() && !queue_->tasks.empty()) queue_->RunFirst(lock);
}

void Worker::Flush(Duration limit) {
  if (IsCurrent() || (backlog() > 0 && !Start().ok())) return;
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
    queue.RunFirst(lock);
  }
  std::thread self = std::move(queue.thread);
  lock.unlock();
  if (self.joinable()) Reaper::Retire(std::move(self));
}

}  // namespace muster::core
