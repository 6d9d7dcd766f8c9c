#include "rendezvous/progress_feed.h"

#include "rendezvous/format/keys.h"
#include "rendezvous/protocol/join_progress.h"
#include "rendezvous/requests.h"
#include "rendezvous/shortfall.h"

namespace muster::rendezvous {
namespace {

// A round that forms sooner than this costs no watch on its progress.
constexpr Duration kQuietStart{200};
// How long a node waits to be counted. A random share of its time for each node keeps many from
// counting at once.
constexpr Duration kCountPatience{1'000};
constexpr Duration kCountPatiencePerNode{10};

}  // namespace

ProgressFeed::ProgressFeed(const core::Client& client, const NodeMachine& node,
                           std::function<void(const Progress&)> listener)
    : client_(client),
      node_(node),
      listener_(std::move(listener)),
      watch_(client_.loop().After(kQuietStart, [this] { Start(); })) {}

void ProgressFeed::Start() {
  started_ = true;
  watch_ = client_.Watch(KeyRange::Key(kProgressKey), std::nullopt, [this](const auto& update) {
    if (!update.ok()) return;  // The view's watch fails too, and says why.
    KeyValue kv;
    if (update->snapshot && !update->snapshot->empty()) kv = update->snapshot->at(0);
    if (!update->events.empty()) kv = update->events.back().kv;
    counted_ = Decode<JoinProgress>(client_.view(), kv).value_or(JoinProgress());
    counted_at_ = kv.mod_revision;
    Report();
  });
}

// A coordinator that has died keeps its role for a TTL.
void ProgressFeed::CountInCoordinatorsPlace() {
  const auto write = [this](const absl::StatusOr<Census>& census) {
    if (!census.ok()) return;
    const State& state = census->state;
    const Members came = census->table.Applicants(state, node_.session().view.refusals);
    const JoinProgress counted{state.generation,
                               CountArrivals(node_.options(), came, census->last_round, {}),
                               /*by_stand_in=*/true};
    if (state.phase != Phase::kOpen || state.revision == 0) return count_.Cancel();
    count_ = Send(client_,
                  Txn{.when = {Condition::ModifiedAt(kStateKey, state.revision),
                               Condition::ModifiedAt(kProgressKey, counted_at_)},
                      .then = {Op::Put(kProgressKey, Encode(counted), state.lease)}},
                  {}, [this](const absl::StatusOr<TxnResult>& /*either*/) {
                    count_.Cancel();
                    Report();
                  });
  };
  const double share = (1 + client_.loop().RandomFraction()) * node_.options().max_peers;
  count_ = client_.loop().After(
      kCountPatience + std::chrono::duration_cast<Duration>(share * kCountPatiencePerNode),
      [this, write] { count_ = TakeCensus(client_, /*with_members=*/true, {}, write); });
}

void ProgressFeed::Report() {
  const NodeMachine::Session& session = node_.session();
  const State& state = session.view.state;
  if (!started_ || !node_.waiting() || state.ended()) return;
  Progress progress;
  if (state.phase == Phase::kSealed) {
    // Without a coordinator, the round's nodes may all be gone. And it may be this node's round.
    if (session.view.coordinator_revision == 0 || session.asked <= state.generation) return;
    progress = SpareProgress(state);
  } else if (counted_.generation == session.asked && counted_at_ >= session.record) {
    progress = WithExpected(counted_.progress, node_.options().expected);
  } else {
    if (!count_ && state.revision != 0) CountInCoordinatorsPlace();
    return;
  }
  count_.Cancel();
  if (std::exchange(reported_, progress) != progress) listener_(progress);
}

}  // namespace muster::rendezvous
