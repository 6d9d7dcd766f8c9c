#include "etcd/watches.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "etcd/classify.h"
#include "etcd/translate.h"
#include "store/keys.h"

namespace muster::etcd {

using core::Failure;

namespace {

constexpr std::int64_t kAllWatches = -1;

// A range that covers `range`, and that nobody else watches.
KeyRange Unshared(const KeyRange& range, std::uint64_t random) {
  constexpr std::size_t kPastAnyKey = 1024;
  const std::string limit = range.limit().value_or(std::string(kPastAnyKey, '\xff'));
  return KeyRange::Between(range.first(), core::KeyAfter(limit) + std::to_string(random));
}

std::string DenialKey(const KeyRange& range) {
  return range.first() + '\0' + range.limit().value_or("");
}

}  // namespace

Watches::Watches(RpcClient& rpc, const HiddenKeys& hidden)
    : rpc_(rpc),
      hidden_(hidden),
      stream_(
          rpc, StreamMethod::kWatch,
          {.on_message =
               [this](Message& message) { OnMessage(static_cast<wire::WatchResponse&>(message)); },
           .on_end =
               [this](const Failure& why) {
                 ForgetStream();
                 const std::int64_t last = last_id_;
                 while (!entries_.empty() && entries_.begin()->first <= last) {
                   End(entries_.begin()->first, why);
                 }
               }}) {}

core::Pending Watches::Add(const KeyRange& range, std::optional<Revision> after,
                           const core::Attempt& attempt, core::WatchSink& sink) {
  const std::int64_t id = ++last_id_;
  entries_.emplace(id, Entry{&sink, range, after, attempt});
  waiting_.push_back(id);
  CreateWaiting();
  return core::Pending([this, id] { Remove(id); });
}

void Watches::CreateWaiting() {
  while (!waiting_.empty() && (creating_.empty() || server_ == Server::kEtcd)) {
    const auto found = entries_.find(waiting_.front());
    waiting_.pop_front();
    if (found == entries_.end()) continue;
    const auto& [id, entry] = *found;
    auto request = std::make_shared<wire::WatchRequest>();
    wire::WatchCreateRequest& create = *request->mutable_create_request();
    const bool widen = server_ == Server::kProxy && !entry.exact;
    SetRange(widen ? Unshared(entry.range, rpc_.router().loop().Random()) : entry.range, create);
    // One revision early: a watch that starts right at the compaction revision silently misses a
    // delete made there, on older servers. This way it is told that history is gone.
    if (entry.after) create.set_start_revision(std::max<Revision>(*entry.after, 1));
    create.set_watch_id(id);
    const core::EventNeeds needs = entry.sink->needs();
    // etcd's time to cut a fragment grows with the square of the events in it.
    create.set_fragment(needs.large_values);
    create.set_prev_kv(needs.previous);
    if (needs.only == Event::Type::kPut) create.add_filters(wire::WatchCreateRequest::NODELETE);
    if (needs.only == Event::Type::kDelete) create.add_filters(wire::WatchCreateRequest::NOPUT);
    create.set_progress_notify(true);
    creating_.push_back(id);
    stream_.Ask(std::move(request), entry.attempt);
  }
}

// One request serves all the watches that ask together. A proxy does not know the request.
void Watches::AskForProgress() {
  if (asking_) return;
  asking_ = rpc_.router().loop().Soon([this] {
    asking_.Cancel();
    if (server_ == Server::kProxy) ClaimProgress(std::numeric_limits<Revision>::max());
    if (server_ != Server::kEtcd) return;
    wire::WatchRequest request;
    request.mutable_progress_request();
    stream_.Tell(request);
  });
}

void Watches::ClaimProgress(Revision revision) {
  for (const auto& [id, entry] : entries_) {
    if (entry.server_id) entry.sink->OnProgressClaimed(revision);
  }
}

void Watches::ForgetStream() {
  server_ = Server::kUnknown;
  ids_.clear();
  waiting_.clear();
  creating_.clear();
  for (auto& [id, entry] : entries_) entry.server_id.reset();
}

void Watches::Remove(std::int64_t id) {
  if (const auto entry = entries_.extract(id); !entry.empty()) {
    if (const auto server_id = entry.mapped().server_id) CancelOnServer(*server_id);
  }
  CloseIfIdle();
}

// An idle stream would go on costing probes. It waits a moment, since a new watch often follows.
void Watches::CloseIfIdle() {
  constexpr Duration kLinger{2'000};
  if (!entries_.empty()) return;
  idle_ = rpc_.router().loop().After(kLinger, [this] {
    if (!entries_.empty()) return;
    stream_.Close();
    ForgetStream();
  });
}

void Watches::CancelOnServer(std::int64_t server_id) {
  ids_.erase(server_id);
  wire::WatchRequest request;
  request.mutable_cancel_request()->set_watch_id(server_id);
  stream_.Tell(request);
}

void Watches::OnMessage(wire::WatchResponse& response) {
  if (response.created()) {
    OnCreated(response);
    return CreateWaiting();
  }
  stream_.Heard(response.header());
  if (response.watch_id() == kAllWatches) return ClaimProgress(response.header().revision());
  const auto known = ids_.find(response.watch_id());
  const auto entry = known == ids_.end() ? entries_.end() : entries_.find(known->second);
  if (entry == entries_.end()) return;
  if (response.canceled()) {
    CancelOnServer(response.watch_id());  // etcd keeps a compacted watch until told to let go.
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
  stream_.Answered(response.header());
  if (response.canceled()) return OnCancelled(id, response);
  const std::int64_t server_id = response.watch_id();
  if (server_ == Server::kUnknown) {
    // A proxy counts from 0, which no watch asks for.
    server_ = server_id == id ? Server::kEtcd : Server::kProxy;
    if (server_ == Server::kProxy) {
      waiting_.push_front(id);
      return CancelOnServer(server_id);
    }
  }
  const auto entry = entries_.find(id);
  if (entry == entries_.end()) return CancelOnServer(server_id);
  entry->second.server_id = server_id;
  ids_[server_id] = id;
  doubted_denials_.erase(DenialKey(entry->second.range));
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
  Failure failure = rpc_.Interpret(stream_.route(), reason);
  // A stream keeps the token that it was opened with, and some servers call a lapsed one a denial.
  // So a denial is believed only if it comes again, for the same range, after a new login.
  const auto entry = entries_.find(id);
  const bool denied = Classify(reason) == Fault::kDenied && entry != entries_.end();
  if (denied && server_ == Server::kProxy && response.created() &&
      !std::exchange(entry->second.exact, true)) {
    return waiting_.push_front(id);
  }
  if (denied && rpc_.has_login() &&
      doubted_denials_.insert(DenialKey(entry->second.range)).second) {
    rpc_.DropToken(stream_.route().token);
    failure.retry = Failure::Retry::kNow;
  }
  if (failure.retry == Failure::Retry::kNow) return stream_.End(failure);
  if (entry != entries_.end()) doubted_denials_.erase(DenialKey(entry->second.range));
  End(id, std::move(failure));
}

void Watches::OnEvents(Entry& entry, wire::WatchResponse& response) {
  std::vector<Event> events = std::exchange(entry.partial, {});
  events.reserve(events.size() + static_cast<std::size_t>(response.events_size()));
  const Revision last = response.events().rbegin()->kv().mod_revision();
  for (wire::Event& event : *response.mutable_events()) {
    if (hidden_.Contains(event.kv().key()) || !entry.range.Contains(event.kv().key())) continue;
    const bool put = event.type() == wire::Event::PUT;
    events.push_back({put ? Event::Type::kPut : Event::Type::kDelete, Take(*event.mutable_kv())});
    if (event.has_prev_kv()) events.back().previous = Take(*event.mutable_prev_kv());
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
