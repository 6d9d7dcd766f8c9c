#include "memory/event_log.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "store/keys.h"

namespace muster::memory {
namespace {

std::size_t LoggedBytes(const KeyValue& kv) {
  return sizeof kv + sizeof(void*) + kv.key.size() + kv.value.size();
}

}  // namespace

Event EventLog::Change::ToEvent(bool with_previous) const {
  Event event{type, kv};
  if (with_previous && previous) event.previous = *previous;
  return event;
}

void EventLog::Append(std::vector<Event> events) {
  ++revision_;
  for (Event& event : events) {
    bytes_ += LoggedBytes(event.kv);
    Change& change = changes_.emplace_back(Change{event.type, std::move(event.kv), nullptr});
    if (!event.previous) continue;
    previous_bytes_ += LoggedBytes(*event.previous);
    change.previous = std::make_unique<KeyValue>(*std::move(event.previous));
  }
  TellNewest();
  Trim();
}

EventLog::Changes::const_iterator EventLog::After(Revision revision) const {
  return std::partition_point(changes_.begin(), changes_.end(), [revision](const Change& change) {
    return change.kv.mod_revision <= revision;
  });
}

void EventLog::TellNewest() {
  std::vector<Audience*> concerned;
  for (auto change = After(revision_ - 1); change != changes_.end(); ++change) {
    const auto add = [&](Audience& audience) {
      if (audience.batch.empty()) concerned.push_back(&audience);
      audience.batch.push_back(&*change);
    };
    const std::string& key = change->kv.key;
    const auto of_key = watches_->of_keys.find({key, std::nullopt});
    if (of_key != watches_->of_keys.end()) add(of_key->second);
    for (auto& [bounds, audience] : watches_->of_ranges) {
      if (bounds.first > key) break;
      if (audience.range.Contains(key)) add(audience);
    }
  }
  for (Audience* audience : concerned) {
    const std::vector<const Change*> batch = std::exchange(audience->batch, {});
    for (auto& [id, listener] : audience->listeners) {
      std::vector<Event> events;
      events.reserve(batch.size());
      for (const Change* change : batch) events.push_back(change->ToEvent(listener.previous));
      listener.handler(std::move(events));
    }
  }
}

// The newest revision always stays, so that a watch that keeps up never finds a gap.
void EventLog::Trim() {
  while (bytes_ > max_bytes_ && changes_.front().kv.mod_revision < revision_) {
    compacted_ = changes_.front().kv.mod_revision;
    while (changes_.front().kv.mod_revision == compacted_) {
      bytes_ -= LoggedBytes(changes_.front().kv);
      ForgetPrevious(changes_.front());
      changes_.pop_front();
      stripped_ -= stripped_ > 0 ? 1 : 0;
    }
  }
  while (previous_bytes_ > max_bytes_ && changes_[stripped_].kv.mod_revision < revision_) {
    ForgetPrevious(changes_[stripped_++]);
  }
}

void EventLog::ForgetPrevious(Change& change) {
  if (!change.previous) return;
  previous_bytes_ -= LoggedBytes(*std::exchange(change.previous, nullptr));
  forgotten_ = change.kv.mod_revision;
}

void EventLog::Compact() {
  changes_.clear();
  bytes_ = previous_bytes_ = stripped_ = 0;
  compacted_ = revision_;
}

void EventLog::Restart() {
  Compact();
  revision_ = first_;
  compacted_ = forgotten_ = 0;
}

absl::StatusOr<EventLog::Past> EventLog::Before(const KeyRange& range, Revision revision) const {
  if (revision < std::max({compacted_, forgotten_, first_}) || revision > revision_) {
    return core::CompactedError(absl::StrCat("revision ", revision, " is no longer kept"));
  }
  Past past;
  for (auto change = After(revision); change != changes_.end(); ++change) {
    if (range.Contains(change->kv.key)) past.emplace(change->kv.key, change->previous.get());
  }
  return past;
}

absl::StatusOr<Backlog> EventLog::Since(const KeyRange& range, Revision after, bool previous,
                                        std::size_t enough_bytes) const {
  if (after < compacted_) {
    return core::CompactedError(
        absl::StrCat("the history up to revision ", compacted_, " has been compacted"));
  }
  if (after > 1 && after < first_ - 1) {
    return core::CompactedError(absl::StrCat("revision ", after, " is from before this store"));
  }
  Backlog backlog{.through = std::max(after, revision_)};
  for (auto next = After(after); next != changes_.end(); ++next) {
    if (!backlog.events.empty() && backlog.bytes >= enough_bytes &&
        next->kv.mod_revision > backlog.events.back().kv.mod_revision) {
      backlog.through = next->kv.mod_revision - 1;
      break;
    }
    if (!range.Contains(next->kv.key)) continue;
    const Event& event = backlog.events.emplace_back(next->ToEvent(previous));
    backlog.bytes += LoggedBytes(event.kv) + (event.previous ? LoggedBytes(*event.previous) : 0);
  }
  return backlog;
}

core::Pending EventLog::Watch(const KeyRange& range, Handler handler, bool previous) {
  const bool one_key = core::IsSingleKey(range);
  Audiences& audiences = one_key ? watches_->of_keys : watches_->of_ranges;
  const auto entry =
      audiences
          .try_emplace({range.first(), one_key ? std::nullopt : range.limit()}, Audience{range})
          .first;
  const std::uint64_t id = watches_->added++;
  entry->second.listeners.emplace(id, Listener{std::move(handler), previous});
  return core::Pending([watches = watches_, &audiences, entry, id] {
    entry->second.listeners.erase(id);
    if (entry->second.listeners.empty()) audiences.erase(entry);
  });
}

}  // namespace muster::memory
