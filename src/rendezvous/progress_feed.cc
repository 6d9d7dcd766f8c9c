#include "rendezvous/progress_feed.h"

#include <chrono>
#include <utility>

#include "rendezvous/attendance.h"
#include "rendezvous/decision.h"
#include "rendezvous/layout.h"
#include "rendezvous/shortfall.h"
#include "rendezvous/steps.h"

namespace muster::rendezvous {
namespace {

// A round that forms sooner than this costs no watch on its attendance.
constexpr Duration kQuietStart{200};
// How long a node waits to be counted. A random share of its time for each node keeps many from
// counting at once.
constexpr Duration kCountPatience{1'000};
constexpr Duration kCountPatiencePerNode{10};

}  // namespace

ProgressFeed::ProgressFeed(const core::Client& client, const MasterOptions& options,
                           std::function<void(const Progress&)> listener,
                           std::function<void()> on_news)
    : client_(client),
      options_(options),
      listener_(std::move(listener)),
      on_news_(std::move(on_news)),
      watch_(client_.loop().After(kQuietStart, [this] { Start(); })) {}

void ProgressFeed::Start() {
  started_ = true;
  watch_ = client_.Watch(KeyRange::Key(kAttendanceKey), std::nullopt,
                         [this](const absl::StatusOr<WatchUpdate>& update) {
                           if (!update.ok()) return;  // The board's watch fails too, and says why.
                           if (update->snapshot) {
                             Take(update->snapshot->empty() ? KeyValue() : update->snapshot->at(0));
                           }
                           if (!update->events.empty()) Take(update->events.back().kv);
                           on_news_();
                         });
}

void ProgressFeed::Take(const KeyValue& kv) {
  attendance_ = Decode<Attendance>(client_, kv).value_or(Attendance());
  attendance_revision_ = kv.mod_revision;
}

// A chair that has died keeps its place for a TTL.
void ProgressFeed::CountInChairsPlace(const Board& board) {
  const double share = (1 + client_.loop().RandomFraction()) * options_.max_peers;
  const Duration patience =
      kCountPatience + std::chrono::duration_cast<Duration>(share * kCountPatiencePerNode);
  const auto count = [this, state = board.state,
                      refusals = board.refusals](const absl::StatusOr<TxnResult>& found) {
    if (!found.ok()) return;
    Floor floor;
    for (const KeyValue& kv : found->results[0].kvs) floor.Put(client_, kv, std::nullopt);
    RanksByName last_round;
    for (const KeyValue& kv : found->results[1].kvs) {
      last_round = RanksOf(Decode<Roster>(client_, kv).value_or(Roster()));
    }
    const Attendance attendance{
        .generation = state.generation,
        .progress = TakeAttendance(options_, Applicants(state, refusals, floor), last_round, {}),
        .by_stand_in = true};
    count_ = client_.Commit({.when = {Condition::ModifiedAt(kStateKey, state.revision),
                                      Condition::ModifiedAt(kAttendanceKey, attendance_revision_)},
                             .then = {Op::Put(kAttendanceKey, Encode(attendance), state.lease)}},
                            Delivery::kAtLeastOnce, {},
                            [this](const absl::StatusOr<TxnResult>& /*either*/) {
                              count_.Cancel();
                              on_news_();
                            });
  };
  count_ = client_.loop().After(patience, [this, count, last = board.state.last_sealed] {
    count_ = ReadKeys(
        client_,
        {Op::Read(KeyRange::Prefix(kMembersPrefix)), Op::Read(KeyRange::Key(RosterKey(last)))}, {},
        count);
  });
}

void ProgressFeed::Report(const Board& board, const Presence::Entry& entry) {
  if (!started_) return;
  Progress progress;
  if (board.state.phase == Phase::kSealed) {
    // Without a chair, the round's nodes may all be gone.
    if (board.chair_revision == 0) return;
    progress = SpareProgress(board.state);
  } else {
    if (attendance_.generation != entry.generation || attendance_revision_ < entry.revision) {
      if (!count_ && board.state.revision != 0 && !board.state.ended()) CountInChairsPlace(board);
      return;
    }
    progress = WithExpected(attendance_.progress, options_.expected);
  }
  count_.Cancel();
  if (std::exchange(reported_, progress) != progress) listener_(progress);
}

}  // namespace muster::rendezvous
