#include "embedded/watch_poller.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace muster::embedded {
namespace {

// The master answers at least this often, which shows that it is alive.
constexpr Duration kPollWait{5'000};

// No less than it takes in a poll.
std::size_t Footprint(const KeyRange& range) {
  return 32 + range.first().size() + (range.limit() ? range.limit()->size() : 0);
}

}  // namespace

core::Pending WatchPoller::Add(const KeyRange& range, std::optional<Revision> after,
                               Duration timeout, core::WatchSink& sink) {
  if (bytes_ + Footprint(range) > http::kMaxBodyBytes - 64) {
    return link_.loop().Soon([&sink] {
      sink.OnEnded(
          {.status = absl::ResourceExhaustedError(absl::StrCat(
               "the keys that one connection watches may take ", http::kMaxBodyBytes, " bytes"))});
    });
  }
  bytes_ += Footprint(range);
  const std::uint64_t id = added_++;
  watches_.emplace(id, Watch{{range, after, sink.needs().previous}, timeout, &sink});
  // A poll that is answered at once is left to finish, so that new watches cannot starve old ones.
  if (parked_ || !poll_) PollSoon();
  return core::Pending([this, id] { Remove(id); });
}

void WatchPoller::AskForProgress() {
  prompt_ = true;
  if (parked_) PollSoon();
}

void WatchPoller::Remove(std::uint64_t id) {
  const auto removed = watches_.extract(id);
  if (removed.empty()) return;
  bytes_ -= Footprint(removed.mapped().position.range);
  if (watches_.empty()) poll_.Cancel();
}

void WatchPoller::PollSoon() {
  parked_ = false;
  poll_ = link_.loop().Soon([this] { Poll(); });
}

void WatchPoller::Poll() {
  if (watches_.empty()) return poll_.Cancel();
  Ids ids;
  Duration timeout = kForever;
  bool all_created = true;
  bool any_created = false;
  for (const auto& [id, watch] : watches_) {
    ids.push_back(id);
    timeout = std::min(timeout, watch.timeout);
    all_created &= watch.created;
    any_created |= watch.created;
  }
  // An answer's size is limited, so those furthest behind go first.
  std::stable_sort(ids.begin(), ids.end(), [this](std::uint64_t a, std::uint64_t b) {
    return watches_.at(a).position.after < watches_.at(b).position.after;
  });
  parked_ = !std::exchange(prompt_, false) && all_created;
  PollCall call{.wait = parked_ ? kPollWait : Duration::zero()};
  for (const std::uint64_t id : ids) call.watches.push_back(watches_.at(id).position);
  const SendOptions options{.timeout = std::min(timeout, kForever - call.wait) + call.wait,
                            .epoch = any_created ? epoch_ : link_.known().epoch,
                            .lane = http::Lane::kPolls};
  poll_ = link_.Ask(call, options, [this, ids, any_created](core::Outcome<PollAnswer> outcome) {
    PollSoon();
    auto* answer = std::get_if<PollAnswer>(&outcome);
    if (answer != nullptr && answer->news.size() == ids.size()) {
      epoch_ = link_.known().epoch;
      for (std::size_t i = 0; i < ids.size(); ++i) {
        Deliver(ids[i], answer->revision, std::move(answer->news[i]));
      }
      return;
    }
    const auto* failure = std::get_if<core::Failure>(&outcome);
    // The life that ended was that of the created watches. The others may belong to the new one.
    const bool spare_new = any_created && failure != nullptr && IsStoreReset(failure->status);
    for (const std::uint64_t id : ids) {
      if (spare_new && watches_.contains(id) && !watches_.at(id).created) continue;
      End(id, failure != nullptr ? *failure : link_.Garbled());
    }
  });
}

// The sink may remove any watch, so it is looked up again after each call.
void WatchPoller::Deliver(std::uint64_t id, Revision revision, WatchNews news) {
  const auto found = watches_.find(id);
  if (found == watches_.end()) return;
  core::WatchSink& sink = *found->second.sink;
  found->second.position.after = news.through;
  if (!std::exchange(found->second.created, true)) sink.OnCreated(revision, epoch_);
  if (news.compacted) {
    return End(id, {.status = core::CompactedError("the master has compacted that history")});
  }
  if (!news.events.empty() && watches_.contains(id)) sink.OnEvents(std::move(news.events));
  if (watches_.contains(id)) sink.OnProgress(news.through);
}

void WatchPoller::End(std::uint64_t id, const core::Failure& failure) {
  const auto found = watches_.find(id);
  if (found == watches_.end()) return;
  core::WatchSink& sink = *found->second.sink;
  Remove(id);
  sink.OnEnded(failure);
}

}  // namespace muster::embedded
