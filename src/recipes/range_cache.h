// Reads a value out of a range of keys: once, when it is there, or whenever it changes.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "base/status.h"
#include "store/client.h"
#include "store/subscriber.h"
#include "store/txn.h"

namespace muster::recipes {

// The keys of `range` inside `store.WithPrefix(prefix)`.
struct Source {
  Store store;
  std::string prefix;
  KeyRange range = KeyRange::Prefix("");

  core::Client client() const { return core::Access::ClientOf(store).WithPrefix(prefix); }
};

// What a reader returns for keys that do not hold its value yet. `awaited` follows "waiting for".
absl::Status NotYet(const std::string& awaited);
bool IsNotYet(const absl::Status& status);

// Runs on the loop.
template <class T>
using Reader = std::function<absl::StatusOr<T>(const core::KeyMap&)>;

// A copy of a range that a watch keeps up to date. On the loop.
class RangeCache {
 public:
  // `changed` gets OK after each update, or the error that ended the watch. It may destroy this.
  RangeCache(const core::Client& client, const KeyRange& range,
             absl::AnyInvocable<void(const absl::Status&)> changed);
  RangeCache(const RangeCache&) = delete;
  RangeCache& operator=(const RangeCache&) = delete;

  const core::KeyMap& keys() const { return keys_; }

 private:
  void Apply(WatchUpdate update);

  core::KeyMap keys_;
  core::Pending watch_;
};

// Blocks until `check` returns anything but NotYet. The first look is an ordinary request, so a
// store that is never reached is an error even if the wait has no timeout.
absl::Status WaitUntil(const Source& source, const CallOptions& call,
                       const std::function<absl::Status(const core::KeyMap&)>& check);

// With a reader that never says NotYet, this is one read.
template <class T>
absl::StatusOr<T> Read(const Source& source, const CallOptions& call, const Reader<T>& reader) {
  absl::StatusOr<T> value;
  absl::Status status = WaitUntil(source, call, [&](const core::KeyMap& keys) {
    value = reader(keys);
    return value.status();
  });
  if (!status.ok()) return status;
  return value;
}

// Hands each new reading to a user's callback. At most one is queued, and the next is made only
// when that one is done, so a slow callback costs no memory.
template <class T>
class Feed {
 public:
  Feed(const Source& source, Reader<T> reader, core::Emitter<absl::StatusOr<T>> emit)
      : loop_(core::Access::ConnectionOf(source.store)->shared_loop()),
        reader_(std::move(reader)),
        emit_(std::move(emit)),
        cache_(source.client(), source.range, [this](const absl::Status& status) {
          stale_ = status.ok();
          if (!status.ok()) return emit_(status);
          Offer();
        }) {}
  ~Feed() { *home_ = nullptr; }

 private:
  void Offer() {
    if (busy_ || !std::exchange(stale_, false)) return;
    absl::StatusOr<T> value = reader_(cache_.keys());
    if (last_ == value) return;
    last_ = value;
    if (IsNotYet(value.status())) return;
    busy_ = true;
    emit_(std::move(value), [loop = loop_, home = home_] {
      loop->Run([&] {
        if (Feed* self = *home) {
          self->busy_ = false;
          self->Offer();
        }
      });
    });
  }

  std::shared_ptr<core::Loop> loop_;
  Reader<T> reader_;
  core::Emitter<absl::StatusOr<T>> emit_;
  std::shared_ptr<Feed*> home_ = std::make_shared<Feed*>(this);
  std::optional<absl::StatusOr<T>> last_;
  bool stale_ = false;
  bool busy_ = false;
  RangeCache cache_;
};

template <class T>
Subscription Follow(const Source& source, Reader<T> reader,
                    absl::AnyInvocable<void(absl::StatusOr<T>)> callback) {
  if (core::Access::ConnectionOf(source.store)->forked() && callback) callback(core::ForkedError());
  return core::Subscribe<absl::StatusOr<T>>(
      source.store, std::move(callback), [&](core::Emitter<absl::StatusOr<T>> emit) {
        return core::Pending(
            [feed = std::make_unique<Feed<T>>(source, std::move(reader), std::move(emit))] {});
      });
}

}  // namespace muster::recipes
