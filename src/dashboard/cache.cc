#include "dashboard/cache.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/listeners.h"

namespace muster::dashboard {
namespace {

constexpr Duration kFreshFor{1'000};
constexpr Duration kCallTimeout{3'000};
// Long enough to learn that the store is silent, and well within the 10 s of a scrape.
constexpr Duration kPatience{4'000};
// Enough for a store that is back.
constexpr Duration kPatienceAfterError{500};
constexpr std::size_t kMaxEntries = 256;

}  // namespace

struct Cache::Entry {
  void Finish(absl::StatusOr<Document> result, core::TimePoint began, core::TimePoint now) {
    snapshot.error = result.status();
    Duration rest = kFreshFor;
    if (result.ok()) {
      snapshot.document = *std::move(result);
      snapshot.read_at = now;
      rest = std::max(rest, 2 * core::Elapsed(began, now));  // A large store is read less often.
    }
    fresh_until = core::Later(now, rest);
    reading = false;
    waiters.NotifyOnce();
  }

  Snapshot snapshot{.error = absl::UnavailableError("the first read of the store is under way")};
  core::TimePoint fresh_until{};  // Zero until a read has ended.
  bool reading = false;
  core::Listeners<> waiters{};
};

struct Cache::Waiter {
  // It may destroy this.
  void Tell() {
    const std::shared_ptr<Entry> kept = entry;
    Answer once = std::move(answer);
    read.Cancel();
    timer.Cancel();
    std::move(once)(kept->snapshot);
  }

  std::shared_ptr<Entry> entry;
  Answer answer;
  core::Pending read{}, timer{};
};

core::Pending Cache::Get(const std::string& key, Read read, Answer answer) {
  const std::shared_ptr<Entry> entry = EntryFor(key);
  if (!entry) {
    std::move(answer)({.error = absl::ResourceExhaustedError(absl::StrCat(
                           "the dashboard follows ", kMaxEntries, " jobs and rounds at most"))});
    return {};
  }
  if (loop_.Now() < entry->fresh_until) {
    std::move(answer)(entry->snapshot);
    return {};
  }
  if (!std::exchange(entry->reading, true)) {
    worker_.Post([this, entry, read = std::move(read)] { Refresh(entry, read); });
  }
  const bool failed = !entry->snapshot.error.ok() && entry->fresh_until != core::TimePoint();
  auto waiter = std::make_unique<Waiter>(Waiter{entry, std::move(answer)});
  const auto tell = [waiter = waiter.get()] { waiter->Tell(); };
  waiter->read = entry->waiters.Add(tell);
  waiter->timer = loop_.After(failed ? kPatienceAfterError : kPatience, tell);
  return core::Pending([waiter = std::move(waiter)] {});
}

// Null if there is no room.
std::shared_ptr<Cache::Entry> Cache::EntryFor(const std::string& key) {
  if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
  if (entries_.size() >= kMaxEntries) {
    std::erase_if(entries_, [now = loop_.Now()](const auto& item) {
      return !item.second->reading && item.second->fresh_until <= now;
    });
  }
  if (entries_.size() >= kMaxEntries) return nullptr;
  return entries_[key] = std::make_shared<Entry>();
}

// On the worker's thread.
void Cache::Refresh(const std::shared_ptr<Entry>& entry, const Read& read) {
  if (stop_.stop_requested()) return;
  const core::TimePoint began = loop_.Now();
  const absl::StatusOr<Store> store = source_.open();
  const CallOptions call{.timeout = kCallTimeout, .stop = stop_.get_token()};
  absl::StatusOr<Document> result = store.ok() ? read(*store, call) : store.status();
  if (store.ok() && IsStoreReset(result.status())) result = read(*store, call);
  loop_.Post([entry, result = std::move(result), began, now = loop_.Now()]() mutable {
    entry->Finish(std::move(result), began, now);
  });
  if (store.ok() && source_.close_after_read) store->Close();
}

}  // namespace muster::dashboard
