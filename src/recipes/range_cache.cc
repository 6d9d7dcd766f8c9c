#include "recipes/range_cache.h"

#include <vector>

#include "base/text.h"
#include "recipes/waiting.h"
#include "store/await.h"
#include "store/keys.h"

namespace muster::recipes {
namespace {

constexpr std::string_view kNotYet = "not-yet";

core::KeyMap ByKey(std::vector<KeyValue> kvs) {
  core::KeyMap keys;
  for (KeyValue& kv : kvs) {
    std::string key = kv.key;
    keys.emplace_hint(keys.end(), std::move(key), std::move(kv));
  }
  return keys;
}

class Waiter {
 public:
  Waiter(const Source& source, const CallOptions& call,
         const std::function<absl::Status(const core::KeyMap&)>& check, Done<core::Nothing> done)
      : client_(source.client()), range_(source.range), check_(check), done_(std::move(done)) {
    // The read comes first, so that at a shared deadline its fuller error is the one reported.
    read_ = client_.List({.range = range_}, call, [this](absl::StatusOr<ListResult> list) {
      if (!list.ok()) return Finish(list.status());
      Check(ByKey(std::move(list->kvs)));
    });
    limit_ = LimitWait(
        client_.connection(), call, [this] { return awaited_; },
        [this](const absl::Status& why) { Finish(why); });
  }

 private:
  void Check(const core::KeyMap& keys) {
    const absl::Status status = check_(keys);
    if (!IsNotYet(status)) return Finish(status);
    awaited_ = core::MessageOf(status);
    if (cache_) return;
    cache_.emplace(client_, range_, [this](const absl::Status& watched) {
      watched.ok() ? Check(cache_->keys()) : Finish(watched);
    });
  }

  void Finish(const absl::Status& status) {
    if (!status.ok()) return std::exchange(done_, nullptr)(status);
    std::exchange(done_, nullptr)(core::Nothing{});
  }

  core::Client client_;
  KeyRange range_;
  const std::function<absl::Status(const core::KeyMap&)>& check_;
  Done<core::Nothing> done_;
  std::string awaited_ = "a read of " + core::Describe(client_.view().ToStore(range_));
  core::Pending read_;
  core::Pending limit_;
  std::optional<RangeCache> cache_;
};

}  // namespace

absl::Status NotYet(const std::string& awaited) {
  return core::WithMark(absl::NotFoundError(awaited), kNotYet);
}

bool IsNotYet(const absl::Status& status) { return core::HasMark(status, kNotYet); }

RangeCache::RangeCache(const core::Client& client, const KeyRange& range,
                       absl::AnyInvocable<void(const absl::Status&)> changed) {
  watch_ = client.Watch(
      range, std::nullopt,
      [this, changed = std::move(changed)](absl::StatusOr<WatchUpdate> update) mutable {
        if (!update.ok()) return changed(update.status());
        Apply(*std::move(update));
        changed(absl::OkStatus());
      });
}

void RangeCache::Apply(WatchUpdate update) {
  if (update.snapshot) keys_ = ByKey(std::move(*update.snapshot));
  for (Event& event : update.events) {
    const std::string key = event.kv.key;
    if (event.type == Event::Type::kPut) {
      keys_.insert_or_assign(key, std::move(event.kv));
    } else {
      keys_.erase(key);
    }
  }
}

absl::Status WaitUntil(const Source& source, const CallOptions& call,
                       const std::function<absl::Status(const core::KeyMap&)>& check) {
  const auto start = [&](Done<core::Nothing> done) {
    return core::Pending(
        [waiter = std::make_unique<Waiter>(source, call, check, std::move(done))] {});
  };
  return core::Await<core::Nothing>(*core::Access::ConnectionOf(source.store), start).status();
}

}  // namespace muster::recipes
