#include "memory/event_log.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "store/keys.h"

namespace muster::memory {
namespace {

std::size_t Footprint(const Event& event) {
  return sizeof event + event.kv.key.size() + event.kv.value.size();
}

}  // namespace

void EventLog::Append(std::vector<Event> events) {
  ++revision_;
  Tell(events);
  for (Event& event : events) {
    bytes_ += Footprint(event);
    events_.push_back(std::move(event));
  }
  Trim();
}

void EventLog::Tell(const std::vector<Event>& events) {
  std::vector<Audience*> concerned;
  const auto add = [&](Audience& audience, const Event& event) {
    if (audience.batch.empty()) concerned.push_back(&audience);
    audience.batch.push_back(event);
  };
  for (const Event& event : events) {
    const auto of_key = watches_->of_keys.find({event.kv.key, std::nullopt});
    if (of_key != watches_->of_keys.end()) add(of_key->second, event);
    for (auto& [bounds, audience] : watches_->of_ranges) {
      if (bounds.first > event.kv.key) break;
      if (audience.range.Contains(event.kv.key)) add(audience, event);
    }
  }
  for (Audience* audience : concerned) {
    const std::vector<Event> batch = std::exchange(audience->batch, {});
    for (auto& [id, handler] : audience->handlers) handler(batch);
  }
}

// The newest revision always stays, so that a watch that keeps up never finds a gap.
void EventLog::Trim() {
  while (bytes_ > max_bytes_ && events_.front().kv.mod_revision < revision_) {
    compacted_ = events_.front().kv.mod_revision;
    while (events_.front().kv.mod_revision == compacted_) {
      bytes_ -= Footprint(events_.front());
      events_.pop_front();
    }
  }
}

void EventLog::Compact() {
  events_.clear();
  bytes_ = 0;
  compacted_ = revision_;
}

void EventLog::Restart() {
  Compact();
  revision_ = first_;
  compacted_ = 0;
}

absl::StatusOr<Backlog> EventLog::Since(const KeyRange& range, Revision after,
                                        std::size_t enough_bytes) const {
  if (after < compacted_) {
    return core::CompactedError(
        absl::StrCat("the history up to revision ", compacted_, " has been compacted"));
  }
  if (after > 1 && after < first_ - 1) {
    return core::CompactedError(absl::StrCat("revision ", after, " is from before this store"));
  }
  Backlog backlog{.through = std::max(after, revision_)};
  auto next = std::partition_point(events_.begin(), events_.end(), [after](const Event& event) {
    return event.kv.mod_revision <= after;
  });
  for (; next != events_.end(); ++next) {
    if (!backlog.events.empty() && backlog.bytes >= enough_bytes &&
        next->kv.mod_revision > backlog.events.back().kv.mod_revision) {
      backlog.through = next->kv.mod_revision - 1;
      break;
    }
    if (!range.Contains(next->kv.key)) continue;
    backlog.bytes += Footprint(*next);
    backlog.events.push_back(*next);
  }
  return backlog;
}

core::Pending EventLog::Watch(const KeyRange& range, Handler handler) {
  const bool one_key = core::IsSingleKey(range);
  Audiences& audiences = one_key ? watches_->of_keys : watches_->of_ranges;
  const auto entry =
      audiences
          .try_emplace({range.first(), one_key ? std::nullopt : range.limit()}, Audience{range})
          .first;
  const std::uint64_t id = watches_->added++;
  entry->second.handlers.emplace(id, std::move(handler));
  return core::Pending([watches = watches_, &audiences, entry, id] {
    entry->second.handlers.erase(id);
    if (entry->second.handlers.empty()) audiences.erase(entry);
  });
}

}  // namespace muster::memory
