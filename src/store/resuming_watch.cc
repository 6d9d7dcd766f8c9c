#include "store/resuming_watch.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "muster/counters.h"
#include "store/connection.h"
#include "store/keys.h"
#include "store/retry.h"
#include "store/txn.h"

namespace muster::core {
namespace {

constexpr std::size_t kMaxHeldBytes = std::size_t{4} << 20;
// The server loads a whole range to find its newest key.
constexpr std::int64_t kMaxCheckedKeys = 10'000;
// A stream that lasted this long starts the backoff afresh.
constexpr Duration kSteadyStream{1'000};
constexpr std::size_t kLargeEventBytes = std::size_t{64} << 10;

// etcd leaves it out, without a word, if that revision has been compacted.
bool LacksPrevious(const Event& event) {
  return !event.previous && (event.type == Event::Type::kDelete || event.kv.version > 1);
}

}  // namespace

ResumingWatch::ResumingWatch(const Client& client, const KeyRange& range,
                             const WatchOptions& options, Client::UpdateHandler handler)
    : client_(client.Persistent()),
      range_(range),
      snapshots_(!options.after && !options.from_now),
      only_(options.only),
      // The summary of a snapshot needs every event.
      needs_{.previous = options.previous, .only = snapshots_ ? std::nullopt : only_},
      handler_(std::make_shared<Client::UpdateHandler>(std::move(handler))),
      at_{.delivered = options.after} {
  const KeyRange whole = client_.view().ToStore(range_);
  absl::Status check = CheckRead(whole, {});
  check.Update(CheckPolicy(client_.policy()));
  if (IsEmpty(whole)) check.Update(absl::InvalidArgumentError("the range is empty"));
  if (options.after.value_or(0) < 0)
    check.Update(absl::InvalidArgumentError("the revision is negative"));
  if (options.after && options.from_now) {
    check.Update(absl::InvalidArgumentError("give `after` or `from_now`, not both"));
  }
  if (client_.connection().closed()) check.Update(ClosedError());
  if (!check.ok()) {
    ended_ = true;
    close_ = client_.loop().Soon([this, check] { Fail(check); });
    return;
  }
  close_ = client_.connection().OnClose([this] { Fail(ClosedError()); });
  Open();
}

void ResumingWatch::Suspend() {
  suspended_ = true;
  Drop();
}

void ResumingWatch::Resume() {
  if (std::exchange(suspended_, false) && !ended_) Open();
}

void ResumingWatch::RequestProgress() {
  if (ended_) return;
  if (!progress_) {
    progress_ = std::make_unique<WatchProgress>(
        client_, range_, needs_.only, at_, [this](const absl::StatusOr<Revision>& revision) {
          revision.ok() ? Deliver(WatchUpdate{.revision = *revision}) : Fail(revision.status());
        });
  }
  progress_->Request();
}

std::string ResumingWatch::Name() const {
  return "Watch " + Describe(client_.view().ToStore(snapshot_range_));
}

void ResumingWatch::Open() {
  Drop();
  stream_ =
      client_.connection().backend().Watch(client_.view().ToStore(range_), at_.delivered,
                                           {.timeout = client_.policy().attempt_timeout}, *this);
}

void ResumingWatch::Drop() {
  stream_.Cancel();
  read_.Cancel();
  next_.Cancel();
  held_ = {};
  held_bytes_ = 0;
  created_at_ = TimePoint::max();
}

void ResumingWatch::OnCreated(Revision current, Epoch epoch) {
  at_.stirred = created_at_ = client_.loop().Now();
  const Epoch before = std::exchange(epoch_, epoch);
  if (before != 0 && before != epoch) {
    return LoseHistory(StoreResetError("the store was replaced by another"));
  }
  if (!at_.delivered) return snapshots_ ? TakeSnapshot() : StartFromNow();
  if (current < std::min(seen_, *at_.delivered)) return CheckForRestore();
  seen_ = std::max(seen_, current);
  CheckHistory();
}

// The watch came first and the read is linearizable, so no revision falls between them.
void ResumingWatch::TakeSnapshot() {
  read_ = client_.List({.range = snapshot_range_}, {}, [this](absl::StatusOr<ListResult> list) {
    if (!list.ok()) return OnEnded({.status = std::move(list).status()});
    OnSnapshot(*std::move(list));
  });
}

void ResumingWatch::OnSnapshot(ListResult list) {
  seen_ = list.revision;
  Reach(list.revision);
  summary_.emplace(list.kvs);
  broken_ = false;
  // Later, because the handler may destroy or suspend this.
  read_ = client_.loop().Soon([this] { ReleaseHeld(); });
  Deliver(WatchUpdate{.snapshot = std::move(list.kvs),
                      .revision = list.revision,
                      .store_reset = std::exchange(reset_, false)});
}

// The revision at which the watch was created may be that of a member that lags.
void ResumingWatch::StartFromNow() {
  read_ = client_.CurrentRevision(range_, {}, [this](const absl::StatusOr<Revision>& now) {
    if (!now.ok()) return OnEnded({.status = now.status()});
    seen_ = *now;
    Reach(*now);
    read_ = client_.loop().Soon([this] { ReleaseHeld(); });
    Deliver(WatchUpdate{.revision = *now});
  });
}

void ResumingWatch::Reach(Revision revision) {
  at_.delivered = revision;
  if (progress_) progress_->PositionChanged();
}

// A member behind what was already seen either lags or was restored. A linearizable read tells.
void ResumingWatch::CheckForRestore() {
  const ReadRequest probe{.range = range_, .query = {.count_only = true}};
  read_ = client_.List(probe, {}, [this](const absl::StatusOr<ListResult>& list) {
    if (!list.ok()) return OnEnded({.status = list.status()});
    const Revision known = std::min(seen_, at_.delivered.value_or(0));
    if (list->revision >= known) return ReleaseHeld();
    LoseHistory(StoreResetError(absl::StrCat("the store went back from revision ", known, " to ",
                                             list->revision, ": it was restored or wiped")));
  });
}

// A restored store that has passed the old revision shows only in what it holds at that revision.
void ResumingWatch::CheckHistory() {
  if (!broken_ || !summary_ || summary_->count() > kMaxCheckedKeys ||
      !client_.connection().backend().keeps_history()) {
    return;
  }
  const ReadRequest newest{
      .range = snapshot_range_,
      .query = {.limit = 1, .sort_by = SortBy::kModRevision, .order = Order::kDescending},
      .revision = at_.delivered.value_or(0)};
  read_ = client_.List(newest, {}, [this](const absl::StatusOr<ListResult>& list) {
    if (list.ok() && summary_ && !summary_->Matches(*list)) {
      return LoseHistory(
          StoreResetError("the store's history has changed: it was restored or wiped"));
    }
    if (!list.ok()) return OnEnded({.status = list.status()});
    broken_ = false;
    ReleaseHeld();
  });
}

void ResumingWatch::Hold(std::vector<Event> events) {
  for (Event& event : events) {
    held_bytes_ += Footprint(event);
    held_.push_back(std::move(event));
  }
  if (held_bytes_ <= kMaxHeldBytes) return;
  // They can be asked for again by revision.
  stream_.Cancel();
  held_ = {};
}

void ResumingWatch::ReleaseHeld() {
  if (!stream_) return Open();
  read_.Cancel();
  held_bytes_ = 0;
  OnEvents(std::exchange(held_, {}));
}

void ResumingWatch::OnEvents(std::vector<Event> events) {
  if (!events.empty()) at_.stirred = client_.loop().Now();
  if (read_ || !at_.delivered) return Hold(std::move(events));
  const Revision delivered = *at_.delivered;
  if (!events.empty()) seen_ = std::max(seen_, events.back().kv.mod_revision);
  std::erase_if(events, [&](const Event& event) { return event.kv.mod_revision <= delivered; });
  if (events.empty()) return;
  const Revision revision = events.back().kv.mod_revision;
  const auto unwanted = [this](const Event& event) { return only_ && event.type != *only_; };
  if (needs_.previous && std::any_of(events.begin(), events.end(), [&](const Event& event) {
        return !unwanted(event) && LacksPrevious(event);
      })) {
    return LoseHistory(CompactedError("the previous value of a key has been compacted"));
  }
  Reach(revision);
  const KeyRange part = client_.view().ToStore(snapshot_range_);
  std::size_t bytes = 0;
  for (Event& event : events) {
    const bool summarised = summary_ && part.Contains(event.kv.key);
    client_.view().FromStore(event.kv.key);
    if (event.previous) event.previous->key = event.kv.key;
    if (summarised) summary_->Apply(event);
    bytes += Footprint(event);
  }
  needs_.large_values = bytes / events.size() >= kLargeEventBytes;
  std::erase_if(events, unwanted);
  if (events.empty()) return;
  Deliver(WatchUpdate{.events = std::move(events),
                      .revision = std::max(revision, progress_ ? progress_->reported() : 0)});
}

void ResumingWatch::OnProgress(Revision revision) {
  if (read_ || !at_.delivered) return;
  Reach(std::max(*at_.delivered, revision));
  seen_ = std::max(seen_, revision);
}

void ResumingWatch::OnProgressClaimed(Revision revision) {
  if (progress_ && !read_) progress_->Claimed(revision);
}

void ResumingWatch::OnEnded(Failure failure) {
  const absl::Status& why = failure.status;
  if (IsCompacted(why) || IsStoreReset(why)) return LoseHistory(why);
  if (failure.retry == Failure::Retry::kNever) return Fail(why);

  broken_ = true;
  if (created_at_ != TimePoint::max()) ++client_.connection().counters().watch_resumptions;
  Loop& loop = client_.loop();
  if (Later(created_at_, kSteadyStream) <= loop.Now()) failures_ = 0;
  Drop();
  const RetryPolicy& policy = client_.policy();
  const bool prompt = ++failures_ == 1 && failure.retry == Failure::Retry::kNow;
  const Duration pause = prompt ? Duration() : Backoff(policy, failures_, loop.RandomFraction());
  client_.connection().retry_log().Log(
      loop.Now(), LogLevel::kWarning,
      absl::StrCat(Name(), ": ", why.message(), "; retrying in ", FormatDuration(pause)));
  next_ = Pause(client_.connection(), policy, pause, [this] { Open(); });
}

void ResumingWatch::LoseHistory(const absl::Status& why) {
  if (IsStoreReset(why)) client_.connection().kept_leases().RefreshAll();
  // Reported progress rests on a claim, so the watch resumes from it only if it has to.
  if (IsCompacted(why) && progress_ && at_.delivered && *at_.delivered < progress_->reported()) {
    at_.delivered = progress_->reported();
    return Open();
  }
  if (!snapshots_) return Fail(why);
  if (IsStoreReset(why)) {
    reset_ |= seen_ > 0;
    epoch_ = 0;
    if (progress_) progress_->StartAfresh();
  }
  at_.delivered.reset();
  OnEnded({.status = absl::UnavailableError(absl::StrCat(why.message(), ", so it is read anew")),
           .retry = Failure::Retry::kNow});
}

void ResumingWatch::Fail(const absl::Status& why) {
  Drop();
  close_.Cancel();
  progress_.reset();
  ended_ = true;
  Deliver(WithContext(why, Name()));
}

void ResumingWatch::Deliver(absl::StatusOr<WatchUpdate> update) {
  const auto handler = handler_;  // It may destroy this.
  (*handler)(std::move(update));
}

Pending Client::Watch(const KeyRange& range, std::optional<Revision> after,
                      UpdateHandler handler) const {
  return Pending(
      [watch = std::make_unique<ResumingWatch>(*this, range, after, std::move(handler))] {});
}

}  // namespace muster::core
