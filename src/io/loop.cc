#include "io/loop.h"

#include <algorithm>
#include <condition_variable>

#include "absl/random/random.h"
#include "base/worker.h"

namespace muster::core {
namespace {

// How long a caller may wait in the poller, and how long it is kept for the next request.
constexpr Duration kLoan{5};
// With this many requests under way, callers leave the lock to the loop's thread.
constexpr int kCrowd = 4;

class Sleeper final : public Loop::Poller {
 public:
  void Wait(TimePoint until) override {
    std::unique_lock lock(mutex_);
    const auto woken = [this] { return std::exchange(woken_, false); };
    if (until == TimePoint::max()) {
      wake_.wait(lock, woken);
    } else {
      wake_.wait_until(lock, until, woken);
    }
  }

  void Dispatch() override {}

  void Wake() override {
    const std::lock_guard lock(mutex_);
    woken_ = true;
    wake_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable wake_;
  bool woken_ = false;
};

}  // namespace

Latch::Latch() { sem_init(&opened_, 0, 0); }

Latch::~Latch() { sem_destroy(&opened_); }

void Latch::Open() {
  open_ = true;
  sem_post(&opened_);
}

void Latch::Wait() {
  while (sem_wait(&opened_) != 0) {  // Only a signal can fail it.
  }
}

// One stay on the loop.
class Loop::Turn {
 public:
  explicit Turn(Loop& loop) : loop_(loop), lock_(loop.mutex_) {
    loop_.holder_ = std::this_thread::get_id();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { loop_.holder_ = std::thread::id(); }

 private:
  Loop& loop_;
  std::lock_guard<std::mutex> lock_;
};

std::shared_ptr<Loop> Loop::Create(std::unique_ptr<Poller> poller) {
  if (!poller) poller = std::make_unique<Sleeper>();
  return std::shared_ptr<Loop>(
      new Loop(std::move(poller), /*manual=*/false, absl::Uniform<std::uint64_t>(absl::BitGen())));
}

std::shared_ptr<Loop> Loop::CreateManual(std::uint64_t seed) {
  return std::shared_ptr<Loop>(new Loop(std::make_unique<Sleeper>(), /*manual=*/true, seed));
}

Loop::Loop(std::unique_ptr<Poller> poller, bool manual, std::uint64_t seed)
    : poller_(std::move(poller)),
      manual_(manual),
      manual_now_(TimePoint() + std::chrono::hours(1)),
      random_(seed),
      nap_(std::make_unique<Sleeper>()) {
  status_ = StartThread(thread_, "muster-io", [this] { Main(); });
}

Loop::~Loop() {
  {
    const Turn turn(*this);
    stopping_ = true;
    poller_->Wake();
    nap_->Wake();
  }
  if (thread_.joinable()) thread_.join();
  // A dropped task may own timers, so the containers must be whole while each is destroyed.
  const Turn turn(*this);
  while (!timers_.empty() || !posted_.empty()) {
    const auto timers = std::exchange(timers_, {});
    const auto posted = std::exchange(posted_, {});
  }
  poller_.reset();
}

void Loop::Run(absl::FunctionRef<void()> work) {
  if (OnLoop()) return work();
  const Turn turn(*this);
  // After the process was paused, what the caller reads must not be from before.
  if (sleeping_until_ <= Now()) Drain();
  work();
  Drain();
  WakeIfNeeded();
}

void Loop::Request(absl::FunctionRef<void()> start, Latch& done) {
  if (++requests_ >= kCrowd && status_.ok()) {
    Post(start);
  } else {
    bool borrowed = false;
    Run([&] {
      if (!borrowed_) last_request_ = Now();
      borrowed = lent_ && !std::exchange(borrowed_, true);
      start();
    });
    if (borrowed) PollUntil(done);
  }
  done.Wait();
  --requests_;
}

void Loop::PollUntil(Latch& done) {
  // A slow signal handler on this thread would otherwise hold up every connection's heartbeats.
  const SignalsBlocked blocked;
  for (;;) {
    // The loop's thread ends the loan, which is cheaper than a deadline on each wait.
    // A call that failed at once polls too, or a run of those would leave the network unattended.
    poller_->Wait(done.IsOpen() ? Now() : TimePoint::max());
    const Turn turn(*this);
    poller_->Dispatch();
    Drain();
    borrowed_ = !done.IsOpen() && Now() < last_request_ + kLoan;
    WakeIfNeeded();
    if (!borrowed_) return;
  }
}

void Loop::WakeIfNeeded() {
  const TimePoint next = NextWake();
  const bool sooner = next < sleeping_until_;
  if (sooner) sleeping_until_ = next;
  if (!lent_) {
    if (sooner) poller_->Wake();
  } else if (sooner || (!borrowed_ && !Idle())) {
    nap_->Wake();
  }
}

void Loop::Post(Task task) {
  const std::lock_guard lock(posted_mutex_);
  posted_.push_back(std::move(task));
  if (!std::exchange(draining_, true) && !OnLoop()) poller_->Wake();
}

TimePoint Loop::Now() const {
  return manual_ ? manual_now_.load() : std::chrono::steady_clock::now();
}

std::chrono::system_clock::time_point Loop::WallNow() const {
  if (!manual_) return std::chrono::system_clock::now();
  return std::chrono::system_clock::time_point(Elapsed({}, Now()));
}

void Loop::Advance(Duration by) {
  const Turn turn(*this);
  const TimePoint target = Later(Now(), by);
  Drain();
  while (!timers_.empty() && timers_.begin()->first.first <= target) {
    manual_now_ = timers_.begin()->first.first;
    Drain();
  }
  manual_now_ = target;
}

Pending Loop::At(TimePoint when, Task task) {
  const TimerKey key(when, timers_set_++);
  timers_.emplace(key, std::move(task));
  // The task is destroyed after it has left the map, because it may own other timers.
  return Pending([this, key] { const auto cancelled = timers_.extract(key); });
}

std::uint64_t Loop::Random() { return random_(); }

double Loop::RandomFraction() { return static_cast<double>(Random() >> 11) * 0x1p-53; }

void Loop::Main() {
  for (;;) {
    TimePoint until;
    Poller* bed = nullptr;
    {
      const Turn turn(*this);
      {
        const std::lock_guard lock(posted_mutex_);
        draining_ = true;
      }
      if (!lent_) poller_->Dispatch();
      if (stopping_) return;
      Drain();
      const TimePoint now = Now();
      const bool recent = now < last_request_ + kLoan;
      if (borrowed_ && !recent) poller_->Wake();
      lent_ = borrowed_ || (recent && requests_ <= 1 && Idle());
      // An alarm that is no longer needed is kept: the next call's timers then need no wake-up.
      if (sleeping_until_ <= now) sleeping_until_ = TimePoint::max();
      sleeping_until_ = std::min(sleeping_until_, NextWake());
      until = sleeping_until_;
      if (lent_) until = std::min(until, (recent ? last_request_ : now) + kLoan);
      bed = lent_ ? nap_.get() : poller_.get();
    }
    bed->Wait(until);
  }
}

void Loop::Drain() {
  const TimePoint limit = Now() + kLoan;
  for (;;) {
    const TimePoint now = Now();
    const bool due = !timers_.empty() && timers_.begin()->first.first <= now;
    std::vector<Task> tasks;
    {
      const std::lock_guard lock(posted_mutex_);
      // Other threads can post without end, and the network must have its turn.
      if (now <= limit) tasks.swap(posted_);
      draining_ = due || !tasks.empty() || !posted_.empty();
      if (!due && tasks.empty()) {
        if (draining_) {
          poller_->Wake();
          nap_->Wake();
        }
        return;
      }
    }
    for (Task& task : tasks) std::exchange(task, nullptr)();
    if (tasks.empty()) std::move(timers_.extract(timers_.begin()).mapped())();
  }
}

TimePoint Loop::NextWake() const {
  return manual_ || timers_.empty() ? TimePoint::max() : timers_.begin()->first.first;
}

}  // namespace muster::core
