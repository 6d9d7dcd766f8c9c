#include "store/watch_progress.h"

#include <algorithm>
#include <utility>

#include "store/connection.h"

namespace muster::core {
namespace {

// etcd sends a backlog in rounds that are 100 ms apart.
constexpr Duration kQuietFor{250};
constexpr Duration kAskAgainAfter{100};

}  // namespace

WatchProgress::WatchProgress(const Client& client, KeyRange range, std::optional<Event::Type> only,
                             const WatchPosition& position, Handler handler)
    : client_(client),
      range_(std::move(range)),
      only_(only),
      position_(position),
      handler_(std::move(handler)) {}

void WatchProgress::Request() {
  requests_ = std::min(requests_ + 1, 2);
  if (requests_ == 1) ReadRevision();
}

void WatchProgress::StartAfresh() {
  reported_ = 0;
  if (requests_ > 0) ReadRevision();
}

void WatchProgress::ReadRevision() {
  wanted_ = 0;
  check_.Cancel();
  step_ = client_.CurrentRevision(range_, {}, [this](const absl::StatusOr<Revision>& revision) {
    if (!revision.ok()) return handler_(revision);
    wanted_ = *revision;
    AskServer();
    PositionChanged();
  });
}

// Again and again, because etcd says nothing while any watch of the stream is behind.
void WatchProgress::AskServer() {
  step_ = client_.loop().After(kAskAgainAfter, [this] { AskServer(); });
  if (!check_) client_.connection().backend().AskForProgress();
}

void WatchProgress::PositionChanged() {
  if (wanted_ == 0 || !position_.delivered) return;
  if (std::max(*position_.delivered, reported_) < wanted_) return;
  // Later, so that it follows the events that are being delivered.
  check_ = client_.loop().Soon([this] { Report(); });
}

void WatchProgress::Claimed(Revision revision) {
  if (wanted_ == 0 || revision < wanted_ || check_ || !position_.delivered) return;
  if (client_.loop().Now() < Later(position_.stirred, kQuietFor)) return;
  checked_from_ = std::max({*position_.delivered, reported_, Revision{1}});
  checked_since_ = position_.stirred;
  CheckPuts();
}

void WatchProgress::CheckPuts() {
  if (only_ == Event::Type::kDelete) return CheckDeletes();
  Read({.limit = 1, .keys_only = true, .min_mod_revision = checked_from_ + 1}, wanted_,
       [this](const ListResult& newer) { newer.kvs.empty() ? CheckDeletes() : check_.Cancel(); });
}

void WatchProgress::CheckDeletes() {
  if (only_ == Event::Type::kPut) return Confirm();
  Read({.count_only = true}, checked_from_, [this](const ListResult& then) {
    Read({.count_only = true}, wanted_, [this, before = then.count](const ListResult& now) {
      now.count >= before ? Confirm() : check_.Cancel();
    });
  });
}

// A watch that was behind a compaction would have been told so. There the claim has to do.
void WatchProgress::Read(const Query& query, Revision revision,
                         absl::AnyInvocable<void(const ListResult&)> then) {
  check_ =
      client_.List({range_, query, revision, /*counted=*/query.count_only}, {},
                   [this, then = std::move(then)](const absl::StatusOr<ListResult>& list) mutable {
                     if (list.ok()) return then(*list);
                     IsCompacted(list.status()) ? Confirm() : handler_(list.status());
                   });
}

void WatchProgress::Confirm() { position_.stirred == checked_since_ ? Report() : check_.Cancel(); }

void WatchProgress::Report() {
  check_.Cancel();
  if (!position_.delivered) return;
  reported_ = std::max({reported_, *position_.delivered, std::exchange(wanted_, 0)});
  step_.Cancel();
  if (--requests_ > 0) ReadRevision();
  handler_(reported_);
}

}  // namespace muster::core
