// Store's watches: a bounded buffer between a ResumingWatch and the application.
#include <algorithm>
#include <atomic>
#include <deque>
#include <memory>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "muster/store.h"
#include "store/access.h"
#include "store/await.h"
#include "store/keys.h"
#include "store/resuming_watch.h"
#include "store/subscriber.h"

namespace muster {
namespace core {
namespace {

std::size_t Footprint(const WatchUpdate& update) {
  std::size_t bytes = sizeof update;
  for (const Event& event : update.events) bytes += core::Footprint(event);
  if (update.snapshot) {
    for (const KeyValue& kv : *update.snapshot) bytes += core::Footprint(kv);
  }
  return bytes;
}

// Updates that the application has not taken yet. When they grow too many, the watch is suspended,
// so the stream that it shares with the others never stalls. It lives on the loop.
class UpdateQueue {
 public:
  UpdateQueue(const Client& client, const KeyRange& range, const WatchOptions& options,
              absl::AnyInvocable<void()> on_ready)
      : capacity_(options.max_buffered_bytes),
        on_ready_(std::move(on_ready)),
        watch_(client, range, options,
               [this](absl::StatusOr<WatchUpdate> update) { Push(std::move(update)); }) {}

  bool ready() const { return !updates_.empty() || !end_.ok(); }

  void RequestProgress() { watch_.RequestProgress(); }

  // Only when ready. The error that ended the watch comes last, and stays.
  absl::StatusOr<WatchUpdate> Pop() {
    if (updates_.empty()) return end_;
    WatchUpdate update = std::move(updates_.front());
    updates_.pop_front();
    bytes_ -= Footprint(update);
    if (bytes_ <= capacity_ / 2) watch_.Resume();
    return update;
  }

 private:
  void Push(absl::StatusOr<WatchUpdate> update) {
    if (update.ok()) {
      bytes_ += Footprint(*update);
      updates_.push_back(*std::move(update));
      if (bytes_ > capacity_) watch_.Suspend();
    } else {
      end_ = update.status();
      // Close is not to wait for a slow consumer to work through its backlog.
      if (absl::IsCancelled(end_)) updates_.clear();
    }
    on_ready_();
  }

  std::size_t capacity_;
  absl::AnyInvocable<void()> on_ready_;
  std::deque<WatchUpdate> updates_;
  std::size_t bytes_ = 0;
  absl::Status end_;
  ResumingWatch watch_;
};

using Flag = std::shared_ptr<std::atomic<bool>>;

// Hands a queue's updates to a callback, a few at a time so that other callbacks get their turn.
class Feeder {
 public:
  Feeder(const Client& client, const KeyRange& range, const WatchOptions& options,
         Emitter<absl::StatusOr<WatchUpdate>> emit, const Flag& closed)
      : connection_(client.connection()),
        close_(connection_.OnClose([closed] { *closed = true; })),
        emit_(std::move(emit)),
        queue_(client, range, options, [this] { Feed(); }) {}

  ~Feeder() { *home_ = nullptr; }

  void RequestProgress() { queue_.RequestProgress(); }

 private:
  static constexpr int kUpdatesPerTurn = 32;
  static constexpr std::size_t kBytesPerTurn = std::size_t{64} << 10;

  void Feed() {
    if (busy_ && !connection_.closed()) return;
    while (queue_.ready() && !ended_) {
      absl::StatusOr<WatchUpdate> update = queue_.Pop();
      ended_ = !update.ok();
      if (ended_) return emit_(std::move(update));
      fed_bytes_ += Footprint(*update);
      busy_ = ++fed_ >= kUpdatesPerTurn || fed_bytes_ > kBytesPerTurn;
      if (busy_) return emit_(std::move(update), Continuation());
      emit_(std::move(update));
    }
  }

  // Runs on the callback thread, perhaps after the callback has let go of the connection.
  Task Continuation() {
    return [loop = connection_.shared_loop(), home = home_] {
      loop->Run([&] {
        if (Feeder* self = *home) {
          self->busy_ = false;
          self->fed_ = 0;
          self->fed_bytes_ = 0;
          self->Feed();
        }
      });
    };
  }

  Connection& connection_;
  Pending close_;
  Emitter<absl::StatusOr<WatchUpdate>> emit_;
  std::shared_ptr<Feeder*> home_ = std::make_shared<Feeder*>(this);
  int fed_ = 0;  // In this turn.
  std::size_t fed_bytes_ = 0;
  bool busy_ = false;  // The turn is full, and the callback has not reached its end.
  bool ended_ = false;
  UpdateQueue queue_;
};

}  // namespace

// What a Watcher holds.
class WatchBuffer {
 public:
  WatchBuffer(Store store, KeyRange range) : store_(std::move(store)), range_(std::move(range)) {}

  Connection& connection() const { return *Access::ConnectionOf(store_); }

  // The rest run on the loop.
  void Start(const WatchOptions& options) {
    queue_.emplace(Access::ClientOf(store_), range_, options, [this] { Answer(); });
  }

  Pending Next(const CallOptions& call, Done<WatchUpdate> done) {
    Loop& loop = connection().loop();
    if (waiter_) {
      return loop.Soon([done = std::move(done)]() mutable {
        std::move(done)(absl::FailedPreconditionError("another thread is waiting in Next"));
      });
    }
    waiter_ = std::move(done);
    Pending check = loop.Soon([this] { Answer(); });
    Pending interrupt = OnInterrupt(connection(), call, [this](const absl::Status& why) {
      if (!waiter_) return;
      std::exchange(waiter_,
                    nullptr)(WithContext(why, "Waiting for a change to " + Describe(range_)));
    });
    return Pending([check = std::move(check), interrupt = std::move(interrupt)] {});
  }

  void RequestProgress() {
    if (queue_) queue_->RequestProgress();
  }

  void Shutdown() {
    queue_.reset();
    Answer();
  }

 private:
  void Answer() {
    if (!waiter_ || (queue_ && !queue_->ready())) return;
    std::exchange(
        waiter_, nullptr)(queue_ ? queue_->Pop() : absl::CancelledError("the watch was cancelled"));
  }

  Store store_;
  KeyRange range_;
  std::optional<UpdateQueue> queue_;
  Done<WatchUpdate> waiter_;
};

}  // namespace core

Watcher::Watcher(std::shared_ptr<core::WatchBuffer> buffer) : buffer_(std::move(buffer)) {}
Watcher::Watcher(Watcher&& other) noexcept = default;
Watcher& Watcher::operator=(Watcher&& other) noexcept = default;
Watcher::~Watcher() = default;

absl::StatusOr<WatchUpdate> Watcher::Next(const CallOptions& options) {
  if (!buffer_) return absl::FailedPreconditionError("the Watcher was moved from");
  return core::Await<WatchUpdate>(buffer_->connection(), [&](Done<WatchUpdate> done) {
    return buffer_->Next(options, std::move(done));
  });
}

void Watcher::RequestProgress() {
  if (!buffer_ || buffer_->connection().forked()) return;
  buffer_->connection().loop().Run([this] { buffer_->RequestProgress(); });
}

void Watcher::Cancel() {
  if (!buffer_ || buffer_->connection().forked()) return;
  buffer_->connection().loop().Run([this] { buffer_->Shutdown(); });
}

Watcher Store::Watch(KeyRange range, const WatchOptions& options) const {
  core::Connection& connection = *state_->connection;
  auto buffer = core::MakeOnLoop<core::WatchBuffer>(connection, *this, std::move(range));
  if (!connection.forked()) connection.loop().Run([&] { buffer->Start(options); });
  return core::Access::MakeWatcher(std::move(buffer));
}

Subscription Store::Subscribe(const KeyRange& range, const WatchOptions& options,
                              WatchCallback callback) const {
  if (state_->connection->forked() && callback) callback(core::ForkedError());
  using Update = absl::StatusOr<WatchUpdate>;
  // Nor is Close to wait for the updates that are already on the callback thread's queue.
  const auto closed = std::make_shared<std::atomic<bool>>(false);
  auto unless_closed = [closed, callback = std::move(callback)](Update update) mutable {
    if (callback && !(update.ok() && *closed)) callback(std::move(update));
  };
  core::Feeder* feeder = nullptr;
  Subscription subscription =
      core::Subscribe<Update>(*this, std::move(unless_closed), [&](core::Emitter<Update> emit) {
        auto owned =
            std::make_unique<core::Feeder>(state_->client, range, options, std::move(emit), closed);
        feeder = owned.get();
        return core::Pending([owned = std::move(owned)] {});
      });
  if (core::Subscriber* subscriber = core::Access::SubscriberOf(subscription)) {
    subscriber->OnProgressRequest([feeder] { feeder->RequestProgress(); });
  }
  return subscription;
}

}  // namespace muster
