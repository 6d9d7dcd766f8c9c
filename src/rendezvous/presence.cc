#include "rendezvous/presence.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/status.h"
#include "rendezvous/ending.h"
#include "rendezvous/errors.h"
#include "rendezvous/layout.h"
#include "rendezvous/transitions.h"
#include "store/keys.h"

namespace muster::rendezvous {
namespace {

// Each doubling of the ticket waits this much longer for a vacant chair. So few nodes compete for
// it, and yet it is soon taken if hundreds have died.
constexpr double kClaimStepMillis = 50;
constexpr Duration kFoundingTime{1'000};
constexpr Duration kDiagnosisLimit{1'000};

bool IsCopy(const Refusal& refusal, const KeyValue& stored) {
  for (int i = 0; i < refusal.records.size(); ++i) {
    if (!CanName(stored.mod_revision, refusal.records.at(i))) return true;
  }
  return false;
}

bool IsOtherRecord(const State& known, const State& now) {
  return known.revision != 0 && (now.lineage != known.lineage || now.revision < known.revision);
}

}  // namespace

Presence::Presence(const core::Client& client, const core::Client& in_crowd,
                   const MasterOptions& options, Incarnation incarnation, const Plan& plan,
                   Observer& observer)
    : client_(client), options_(options), incarnation_(incarnation), observer_(observer) {
  heartbeat_ = in_crowd.Grant(
      {.ttl = options_.heartbeat_ttl}, plan.grant,
      [this](const absl::StatusOr<core::GrantedLease>& granted) { OnGranted(granted); });
  const KeyRange board = KeyRange::Prefix(kBoardPrefix);
  watch_.emplace(
      client_, plan.wants_rosters ? core::MakeRange(kRostersPrefix, board.limit()) : board,
      std::nullopt, [this](absl::StatusOr<WatchUpdate> update) { OnUpdate(std::move(update)); });
  watch_->NarrowSnapshots(board);
  if (plan.board_follows) watch_->AskForFirstSnapshot([this] { observer_.OnNews(); });
}

void Presence::TakeBoard(ListResult board) {
  if (watch_ && watch_->awaits_snapshot()) return watch_->GiveSnapshot(std::move(board));
  observer_.OnNews();  // The watch has a board of its own.
}

void Presence::OnGranted(const absl::StatusOr<core::GrantedLease>& granted) {
  if (!granted.ok()) return Break(granted.status());
  lease_ = granted->lease.id;
  heartbeat_ = client_.KeepAlive(
      *granted,
      [this](Session::State state) {
        if (state != Session::State::kLost) return observer_.OnLeaseState(state);
        Break(core::LeaseLostError("this node's lease ran out"));
      },
      [this](core::TimePoint deadline) { observer_.OnLeaseDeadline(deadline); });
  observer_.OnLeaseDeadline(granted->deadline());
  observer_.OnLeaseState(Session::State::kAlive);
  observer_.OnNews();
}

void Presence::OnUpdate(absl::StatusOr<WatchUpdate> update) {
  if (!update.ok()) return Break(update.status());
  if (update->store_reset) return Break(RecordLostError());
  absl::Status status;
  if (update->snapshot) {
    Board board{.revision = update->revision};
    for (KeyValue& kv : *update->snapshot) status.Update(Apply(board, std::move(kv), false));
    claim_.Cancel();  // The chair may have been taken and given up again in the gap.
    Adopt(std::move(board), status);
    return;
  }
  // One revision at a time: a round may have been sealed and ended again within one update.
  for (auto event = update->events.begin(); event != update->events.end();) {
    Board board = board_;
    board.revision = event->kv.mod_revision;
    for (; event != update->events.end() && event->kv.mod_revision == board.revision; ++event) {
      status.Update(Apply(board, std::move(event->kv), event->type == Event::Type::kDelete));
    }
    if (!Adopt(std::move(board), status)) return;
  }
}

absl::Status Presence::Apply(Board& board, KeyValue kv, bool deleted) const {
  if (kv.key == kStateKey) {
    absl::StatusOr<State> state = deleted ? State() : Decode<State>(client_, kv);
    if (!state.ok()) return state.status();
    board.state = *std::move(state);
  } else if (kv.key == kRefusalsKey) {
    absl::StatusOr<Refusals> refusals = deleted ? Refusals() : Decode<Refusals>(client_, kv);
    if (!refusals.ok()) return refusals.status();
    std::erase_if(*refusals, [&](const Refusal& refusal) { return IsCopy(refusal, kv); });
    board.refusals = *std::move(refusals);
  } else if (kv.key == kChairKey) {
    board.chair_revision = deleted ? 0 : kv.mod_revision;
    board.chair_lease = deleted ? LeaseId::kNone : kv.lease;
    // Anything else there would be waited on for good.
    if (!deleted) return Decode<Note>(client_, kv).status();
  } else if (kv.key.starts_with(kRostersPrefix) && !deleted) {
    board.roster = std::make_shared<const KeyValue>(std::move(kv));
  }
  return absl::OkStatus();
}

bool Presence::Adopt(Board board, const absl::Status& status) {
  if (!status.ok() || IsOtherRecord(board_.state, board.state)) {
    watch_.reset();
    Break(status.ok() ? RecordLostError() : status);
    return false;
  }
  board_ = std::move(board);
  observer_.OnNews();
  SeeToChair();
  if (chair_) chair_->OnBoard();
  return true;
}

void Presence::Stand(bool stand) {
  standing_ = stand;
  SeeToChair();
}

void Presence::SeeToChair() {
  if (!ready()) return;
  // The board says who the chair is, not the claim's reply, which may be lost or late.
  const Revision mine = board_.chair_lease == lease_ ? board_.chair_revision : 0;
  const bool vacant = board_.chair_revision == 0;
  // A new job's first node takes the chair with the write that opens it. That spares every node an
  // event, so the others give it time.
  const bool unopened = vacant && board_.state.revision == 0;
  const bool founder = unopened && standing_ && entry_.ticket == 1;
  const Revision before = std::exchange(chair_revision_, mine);
  if (mine == 0 && !founder) {
    chair_.reset();
  } else if (!chair_ || (before != 0 && before != mine)) {
    chair_ = std::make_unique<Chair>(client_, options_, board_, lease_, entry_.revision,
                                     [this](const absl::Status& why) { Break(why); });
  }
  if (!standing_ || !vacant || founder) return claim_.Cancel();
  if (claim_) return;
  const double steps = std::log2(std::max(static_cast<double>(entry_.ticket), 1.0));
  const Duration delay(std::lround(kClaimStepMillis * steps));
  claim_ = client_.loop().After(unopened ? kFoundingTime + delay : delay, [this] { Claim(); });
}

void Presence::Claim() {
  Txn txn{.when = {Condition::Absent(kChairKey)}, .then = {TakeChair(options_.name, lease_)}};
  claim_ = client_.Commit(std::move(txn), Delivery::kAtLeastOnce, {},
                          [this](const absl::StatusOr<TxnResult>& result) {
                            if (IsStoreFull(result.status()))
                              return OnClaimRefused(result.status());
                            if (!result.ok()) Break(result.status());
                          });
}

// A round can run to its end without a chair.
void Presence::OnClaimRefused(const absl::Status& full) {
  claim_ = ReadCompletion(client_, [this, full](const absl::StatusOr<Completion>& found) {
    if (!found.ok()) return Break(found.status());
    if (found->unrecorded || found->state.phase == Phase::kOpen) return Break(full);
    claim_ = client_.loop().After(kFullStorePause, [this] { Claim(); });
  });
}

void Presence::Break(const absl::Status& why) {
  if (ending_) return;
  heartbeat_.Cancel();
  claim_.Cancel();
  if (IsStoreFull(why)) {
    ending_ = ReadCompletion(client_, [this, why](const absl::StatusOr<Completion>& found) {
      if (found.ok() && found->unrecorded) observer_.OnCompletedUnrecorded(found->state, why);
      observer_.OnBroken(why);
    });
    return;
  }
  if (!IsLeaseLost(why)) {
    watch_.reset();
    ending_ = client_.loop().Soon([this, why] { observer_.OnBroken(why); });
    return;
  }
  // A lease also ends when a newer node takes the name, and when the store is reset.
  Txn read{.then = {Op::Read(KeyRange::Key(MemberKey(options_.name))),
                    Op::Read(KeyRange::Key(kStateKey))}};
  ending_ = client_.Commit(
      std::move(read), Delivery::kAtLeastOnce, {.timeout = kDiagnosisLimit},
      [this, why, lineage = board_.state.lineage](const absl::StatusOr<TxnResult>& found) {
        if (found.ok()) return observer_.OnBroken(Diagnose(why, lineage, *found));
        const bool telling = IsStoreReset(found.status()) || absl::IsCancelled(found.status());
        observer_.OnBroken(telling ? found.status() : why);
      },
      "Read");
}

absl::Status Presence::Diagnose(const absl::Status& lost, std::uint64_t lineage,
                                const TxnResult& found) const {
  for (const KeyValue& kv : found.results[0].kvs) {
    const absl::StatusOr<MemberRecord> holder = Decode<MemberRecord>(client_, kv);
    if (holder.ok() && holder->replaces == incarnation_) return SupersededError(options_.name);
  }
  const std::vector<KeyValue>& kvs = found.results[1].kvs;
  const absl::StatusOr<State> state = kvs.empty() ? State() : Decode<State>(client_, kvs[0]);
  const bool reset = state.ok() && lineage != 0 && state->lineage != lineage;
  return reset ? RecordLostError() : lost;
}

}  // namespace muster::rendezvous
