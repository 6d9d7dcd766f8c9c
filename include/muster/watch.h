// Changes to a range of keys: each event once and in order, or word that history is gone.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "muster/call.h"
#include "muster/kv.h"

namespace muster {
namespace core {
class WatchBuffer;
class Subscriber;
struct Access;
}  // namespace core

struct Event {
  enum class Type { kPut, kDelete };

  Type type = Type::kPut;
  KeyValue kv{};  // A delete has only the key and, as mod_revision, when it happened.
  std::optional<KeyValue> previous{};  // If asked for: what the key was, unless it is new.

  friend bool operator==(const Event&, const Event&) = default;
};

struct WatchUpdate {
  std::optional<std::vector<KeyValue>> snapshot{};  // If set, it replaces everything you hold.
  std::vector<Event> events{};                      // Whole revisions; none beside a snapshot.
  Revision revision = 0;                            // Your view is complete up to here.
  bool store_reset = false;  // The snapshot follows a reset: revisions may have gone back.
};

struct WatchOptions {
  // Unset: a snapshot, then changes, and a new snapshot wherever history is missing.
  // Set: every event after this revision, or the watch ends with IsCompacted or IsStoreReset.
  std::optional<Revision> after{};
  // Past this much unread, the watch is suspended on the server and later resumed by revision.
  std::size_t max_buffered_bytes = std::size_t{8} << 20;
  // As `after`, with the revision at which the watch comes to stand. The first update has only that
  // revision: wait for it before you make a change that you want to see.
  bool from_now = false;
  // Events carry what they replaced. If the store has compacted that, history is missing.
  bool previous = false;
  std::optional<Event::Type> only{};  // Leaves out events of the other type. Snapshots are whole.
};

// An error is the last call. See Done for the thread that this runs on.
using WatchCallback = absl::AnyInvocable<void(absl::StatusOr<WatchUpdate>)>;

// A watch to pull from, on any thread. It reconnects without limit. Destruction cancels it.
class [[nodiscard]] Watcher {
 public:
  Watcher(Watcher&& other) noexcept;
  Watcher& operator=(Watcher&& other) noexcept;
  ~Watcher();

  // Waits for the next update; one caller at a time. After a timeout or a stop the watch is still
  // usable. Any other error is final, and is repeated by later calls.
  absl::StatusOr<WatchUpdate> Next(const CallOptions& options = {});

  // Asks for an update with no events, whose revision is at least the store's present one. It comes
  // after the events up to there. Requests may share an update. From any thread.
  void RequestProgress();

  // Ends the watch, and a waiting Next, with Cancelled. From any thread.
  void Cancel();

 private:
  friend struct core::Access;
  explicit Watcher(std::shared_ptr<core::WatchBuffer> buffer);

  std::shared_ptr<core::WatchBuffer> buffer_;
};

// Keeps a callback subscribed. Destruction cancels it.
class [[nodiscard]] Subscription {
 public:
  Subscription();
  Subscription(Subscription&& other) noexcept;
  Subscription& operator=(Subscription&& other) noexcept;
  ~Subscription();

  // As Watcher's, for a subscription from Store::Subscribe. Others ignore it.
  void RequestProgress();

  // From any thread. On return the callback is not running, will not run again and is destroyed,
  // so do not hold a lock that it takes. Inside the callback itself, the running call is the last.
  void Cancel();

 private:
  friend struct core::Access;
  explicit Subscription(std::shared_ptr<core::Subscriber> subscriber);

  std::shared_ptr<core::Subscriber> subscriber_;
};

}  // namespace muster
