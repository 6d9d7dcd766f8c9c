#include "etcd/watches.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/status.h"
#include "etcd/classify.h"
#include "etcd/translate.h"

namespace muster::etcd {

using core::Failure;

Watches::Watches(Caller& caller, KeyRange hidden)
    : caller_(caller),
      hidden_(std::move(hidden)),
      stream_(
          caller, StreamMethod::kWatch,
          {.on_message =
               [this](Message& message) { OnMessage(static_cast<wire::WatchResponse&>(message)); },
           .on_end =
               [this](const Failure& why) {
                 creating_.clear();
                 const std::int64_t last = last_id_;
                 while (!entries_.empty() && entries_.begin()->first <= last) {
                   End(entries_.begin()->first, why);
                 }
               }}) {}

core::Pending Watches::Add(const KeyRange& range, std::optional<Revision> after,
                           const core::Attempt& attempt, core::WatchSink& sink) {
  const std::int64_t id = ++last_id_;
  auto request = std::make_shared<wire::WatchRequest>();
  wire::WatchCreateRequest& create = *request->mutable_create_request();
  SetRange(range, create);
  // One revision early: a watch that starts right at the compaction revision silently misses a
  // delete made there, on older servers. This way it is told that history is gone.
  if (after) create.set_start_revision(std::max<Revision>(*after, 1));
  create.set_watch_id(id);
  create.set_fragment(true);
  create.set_progress_notify(true);
  entries_.emplace(id, Entry{.sink = &sink, .range = create.key() + '\0' + create.range_end()});
  creating_.push_back(id);
  stream_.Ask(std::move(request), attempt);
  return core::Pending([this, id] { Remove(id); });
}

void Watches::Remove(std::int64_t id) {
  const auto entry = entries_.extract(id);
  if (!entry.empty() && entry.mapped().created) CancelOnServer(id);
  CloseIfIdle();
}

// An idle stream would go on costing probes. It waits a moment, since a new watch often follows.
void Watches::CloseIfIdle() {
  constexpr Duration kLinger{2'000};
  if (!entries_.empty()) return;
  idle_ = caller_.router().loop().After(kLinger, [this] {
    if (!entries_.empty()) return;
    stream_.Close();
    creating_.clear();
  });
}

void Watches::CancelOnServer(std::int64_t id) {
  wire::WatchRequest request;
  request.mutable_cancel_request()->set_watch_id(id);
  stream_.Tell(request);
}

void Watches::OnMessage(wire::WatchResponse& response) {
  if (response.created()) return OnCreated(response);
  stream_.Heard(response.header().raft_term());
  const auto entry = entries_.find(response.watch_id());
  if (entry == entries_.end()) return;
  if (response.canceled()) {
    CancelOnServer(entry->first);  // etcd keeps a compacted watch until it is told to let go.
    return OnCancelled(entry->first, response);
  }
  if (response.events().empty()) {
    return entry->second.sink->OnProgress(response.header().revision());
  }
  OnEvents(entry->second, response);
}

void Watches::OnCreated(const wire::WatchResponse& response) {
  if (creating_.empty()) return;
  const std::int64_t id = creating_.front();
  creating_.pop_front();
  stream_.Answered(response.header().raft_term());
  if (response.canceled()) return OnCancelled(id, response);
  const auto entry = entries_.find(id);
  if (entry == entries_.end()) return CancelOnServer(id);
  entry->second.created = true;
  doubted_denials_.erase(entry->second.range);
  entry->second.sink->OnCreated(response.header().revision(), response.header().cluster_id());
}

void Watches::OnCancelled(std::int64_t id, const wire::WatchResponse& response) {
  if (response.compact_revision() != 0) {
    return End(id, {.status = core::CompactedError(absl::StrCat("the history before revision ",
                                                                response.compact_revision(),
                                                                " has been compacted"))});
  }
  const absl::Status reason = absl::UnknownError(
      response.cancel_reason().empty() ? "the server cancelled it" : response.cancel_reason());
  Failure failure = caller_.Interpret(stream_.route(), reason);
  // A stream keeps the token that it was opened with, and some servers call a lapsed one a denial.
  // So a denial is believed only if it comes again, for the same range, after a new login.
  const auto entry = entries_.find(id);
  if (Classify(reason) == Fault::kDenied && caller_.has_login() && entry != entries_.end() &&
      doubted_denials_.insert(entry->second.range).second) {
    caller_.DropToken(stream_.route().token);
    failure.retry = Failure::Retry::kNow;
  }
  if (failure.retry == Failure::Retry::kNow) return stream_.End(failure);
  if (entry != entries_.end()) doubted_denials_.erase(entry->second.range);
  End(id, std::move(failure));
}

void Watches::OnEvents(Entry& entry, wire::WatchResponse& response) {
  std::vector<Event> events = std::exchange(entry.partial, {});
  events.reserve(events.size() + static_cast<std::size_t>(response.events_size()));
  const Revision last = response.events().rbegin()->kv().mod_revision();
  for (wire::Event& event : *response.mutable_events()) {
    if (hidden_.Contains(event.kv().key())) continue;
    const bool put = event.type() == wire::Event::PUT;
    events.push_back({put ? Event::Type::kPut : Event::Type::kDelete, Take(*event.mutable_kv())});
  }
  if (response.fragment()) {
    const auto cut = std::partition_point(events.begin(), events.end(), [&](const Event& event) {
      return event.kv.mod_revision < last;
    });
    entry.partial.assign(std::make_move_iterator(cut), std::make_move_iterator(events.end()));
    events.erase(cut, events.end());
  }
  if (!events.empty()) entry.sink->OnEvents(std::move(events));
}

void Watches::End(std::int64_t id, Failure why) {
  const auto entry = entries_.extract(id);
  if (!entry.empty()) entry.mapped().sink->OnEnded(std::move(why));
}

}  // namespace muster::etcd
