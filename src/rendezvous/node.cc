#include "rendezvous/node.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "rendezvous/errors.h"
#include "rendezvous/join.h"
#include "rendezvous/layout.h"
#include "rendezvous/names.h"
#include "rendezvous/options.h"
#include "rendezvous/steps.h"
#include "rendezvous/transitions.h"
#include "store/connection.h"
#include "store/keys.h"

namespace muster::rendezvous {
namespace {

using Reason = Change::Reason;

constexpr std::size_t kSeatsKept = 8;

Reason ReasonFor(const absl::Status& broken) {
  if (IsLeaseLost(broken)) return Reason::kLeaseLost;
  if (IsStoreReset(broken)) return Reason::kStoreReset;
  return IsSuperseded(broken) ? Reason::kSuperseded : Reason::kStoreError;
}

}  // namespace

Node::Node(const core::Client& client, MasterOptions options,
           std::chrono::system_clock::time_point wall_now)
    : client_(InJob(client, options.job)),
      persistent_(client_.Persistent()),
      options_(std::move(options)),
      incarnation_(client.loop().Random() | 1) {
  const Duration age = options_.started
                           ? core::Elapsed(*options_.started, std::chrono::steady_clock::now())
                           : Duration();
  start_ = {client.loop().Now() - age, wall_now - age};
}

Node::~Node() {
  EndRound({.reason = Reason::kPeerLeft,
            .peer = options_.name,
            .message = "this node's Master was destroyed"});
  Depart();
}

core::Pending Node::Sync(SyncOptions options, Done<PackedRound> done) {
  absl::Status check = CheckSync(options_, options);
  check.Update(superseded_);
  if (join_ != nullptr) {
    check.Update(absl::FailedPreconditionError("another SyncPeers is under way on this Master"));
  }
  if (!check.ok()) return Answer(client_.loop(), std::move(done), check);
  if (std::exchange(left_, false)) {
    const core::TimePoint now = client_.loop().Now();
    start_ = {now, start_.wall + std::chrono::ceil<Duration>(now - start_.steady)};
  }
  // The chair sees the new record, and ends the round for the others.
  EndRound({.reason = Reason::kRestartRequested,
            .peer = options_.name,
            .message = "this node synced again"});
  return Owning(std::make_unique<Join>(*this, std::move(options), std::move(done)));
}

absl::StatusOr<Round> Node::Unpack(const PackedRound& packed) const {
  Round round = packed.round;
  if (!packed.roster) return round;
  absl::StatusOr<Roster> roster = Decode<Roster>(client_, *packed.roster);
  if (!roster.ok()) return roster.status();
  round.peers = std::move(roster->peers);
  if (std::ssize(round.peers) != round.size || round.peers[round.rank].name != options_.name) {
    return Damaged(client_, packed.roster->key, "it is another round's");
  }
  return round;
}

core::Pending Node::Leave(const CallOptions& call, Done<core::Nothing> done) {
  const std::shared_ptr<Seat> seat = LiveSeat();
  EndRound({.reason = Reason::kPeerLeft, .peer = options_.name, .message = "this node left"});
  const LeaseId lease = Depart();
  run_ = 0;
  run_ended_ = absl::OkStatus();
  held_name_at_ = 0;
  lost_ = if_lost_ = {};
  left_ = true;
  if (join_ != nullptr) join_->Abandon(absl::CancelledError("this node left"));
  if (lease == LeaseId::kNone) return Answer(client_.loop(), std::move(done), core::Nothing{});
  if (seat == nullptr || seat->finished) return client_.Revoke(lease, call, std::move(done));

  // Without this the chair would see only that the record is gone, and report a death.
  Txn txn = Reopen(seat->sealed, {.kind = Cause::Kind::kPeerLeft, .peer = options_.name});
  txn.when = seat->Fence();
  return InSteps([&](core::Pending& step) {
    step = client_.Commit(
        std::move(txn), Delivery::kAtLeastOnce, call,
        [&step, client = client_, budget = Budget(client_, call), lease,
         done = std::move(done)](const absl::StatusOr<TxnResult>& result) mutable {
          if (IsUnreachable(result.status())) return std::move(done)(result.status());
          step = client.Revoke(lease, budget.Rest(), std::move(done));
        },
        "Leave of");
  });
}

absl::StatusOr<std::shared_ptr<Seat>> Node::SeatOf(const Round& round) const {
  const auto found = seats_.find(round.generation);
  if (found != seats_.end() && found->second->rank == round.rank) return found->second;
  if (round.generation <= 0 || round.generation > forgotten_) {
    return absl::InvalidArgumentError(absl::StrCat(
        Show(options_.name), " never had rank ", round.rank, " in generation ", round.generation));
  }
  auto seat = std::make_shared<Seat>(client_);
  seat->name = options_.name;
  seat->rank = round.rank;
  seat->size = round.size;
  seat->sealed.generation = round.generation;
  seat->End({.reason = Reason::kRestartRequested, .message = "this node has synced again since"});
  return seat;
}

void Node::OnNews() {
  const Board& board = presence_->board();
  if (board.revision != 0) {
    FollowRun(board.state);
    const std::shared_ptr<Seat> seat = LiveSeat();
    if (seat != nullptr && board.state.revision != seat->sealed.revision) {
      EndRound(ChangeFor(seat->sealed, board.state, options_.name, incarnation_, seat->joined));
    }
  }
  if (join_ != nullptr) join_->OnNews();
  SeeToCandidacy();
}

void Node::FollowRun(const State& state) {
  const bool other_record = lineage_ != 0 && state.lineage != lineage_;
  lineage_ = state.lineage;
  if (other_record) lost_ = if_lost_;
  if (!run_ended_.ok()) return;
  if (other_record || state.next_run() < run_) run_ = 0;
  if (run_ == 0 || state.next_run() == run_) return;
  run_ended_ =
      JobEndedError(state.run == run_ ? Describe(state) : "the job ended, and another run began");
}

void Node::OnLeaseState(Session::State state) {
  if (std::exchange(lease_state_, state) != state) lease_listeners_.Notify(state);
}

void Node::OnCompletedUnrecorded(const State& sealed, const absl::Status& full) {
  if (sealed.lineage != lineage_ || sealed.run != run_) return;
  core::Log(LogLevel::kWarning, absl::StrCat("job ", core::Quote(options_.job),
                                             " has completed, but the store is full ",
                                             "(on etcd, see its NOSPACE alarm): ", full.message()));
  run_ended_ = JobEndedError("the job completed");
  EndRound({.reason = Reason::kJobEnded,
            .message = "the job completed",
            .job_state = JobState::kCompleted});
  if (join_ != nullptr) join_->Fail(run_ended_);
}

void Node::OnBroken(const absl::Status& why) {
  // Calls that wait are told of a closed connection by the connection, as an error.
  if (!client_.connection().closed()) {
    EndRound({.reason = ReasonFor(why), .peer = options_.name, .message = core::MessageOf(why)});
  }
  if (IsSuperseded(why)) superseded_ = why;
  if (IsStoreReset(why) && run_ended_.ok()) run_ = 0;
  const bool rejoin = IsLeaseLost(why) || IsStoreReset(why);
  if (join_ != nullptr && !rejoin) return join_->Fail(why);

  // A store that was restored from a snapshot may still have the lease, and this node's record.
  if (const LeaseId lease = Depart(IsStoreReset(why));
      lease != LeaseId::kNone && !IsLeaseLost(why)) {
    revocation_ = persistent_.Revoke(lease, {}, [](const absl::StatusOr<core::Nothing>&) {});
  }
  if (join_ != nullptr) join_->StartOver();
}

void Node::Attend(const core::Client& in_crowd, const CallOptions& grant, bool wants_rosters) {
  if (presence_ != nullptr) return;
  Observer& observer = *this;
  const bool newcomer = run_ == 0 && lineage_ == 0 && !has_held_name_;
  presence_ = std::make_unique<Presence>(
      persistent_, in_crowd, options_, incarnation_,
      Presence::Plan{.grant = grant, .wants_rosters = wants_rosters, .board_follows = newcomer},
      observer);
  WatchForFreeze();
}

// A lease goes into doubt alike when the store stands still and when this process does. Only in the
// second case does a timer come late.
void Node::WatchForFreeze() {
  const Duration third = Duration(options_.heartbeat_ttl) / 3;
  const core::TimePoint due = core::Later(client_.loop().Now(), third);
  freeze_watch_ = client_.loop().At(due, [this, third, due] {
    const bool late = core::Elapsed(due, client_.loop().Now()) > third;
    was_frozen_ = late || (was_frozen_ && lease_state_ == Session::State::kInDoubt);
    WatchForFreeze();
  });
}

LostJob Node::Recall(bool store_reset) const {
  using Doubt = LostJob::Doubt;
  const State& state = presence_->board().state;
  const bool formed = state.last_sealed != 0;
  LostJob job = formed ? LostJob{.restarts = std::max(state.restarts, lost_.restarts)} : lost_;
  const bool in_touch = store_reset && lease_state_ != Session::State::kInDoubt;
  if (!in_touch && was_frozen_) return {.doubt = Doubt::kFrozen, .restarts = job.restarts};

  const Seat* seat =
      formed && member_of_ == state.last_sealed ? seats_.at(member_of_).get() : nullptr;
  const bool member = store_reset && seat != nullptr &&
                      !(seat->change && seat->change->reason == Reason::kLeaseLost);
  if (member) {
    job.generation = member_of_;
    job.size = seat->size;
    job.spares = std::max(presence_->nodes() - seat->size, 0);
  }
  // While its lease holds, a job cannot complete without a member that has yet to finish.
  const bool needed = !formed || (member && !seat->finished);
  if (!in_touch || !needed) job.doubt = std::max(job.doubt, Doubt::kCutOff);
  return job;
}

LeaseId Node::Depart(bool store_reset) {
  if (presence_ && presence_->board().revision != 0) if_lost_ = Recall(store_reset);
  freeze_watch_.Cancel();
  was_frozen_ = false;
  const LeaseId lease = presence_ ? presence_->lease() : LeaseId::kNone;
  presence_.reset();
  member_of_ = 0;
  OnLeaseState(Session::State::kLost);
  return lease;
}

void Node::TakeSeat(const std::shared_ptr<Seat>& seat) {
  last_generation_ = member_of_ = seat->generation();
  replaces_ = 0;
  lost_ = {};
  seats_[seat->generation()] = seat;
  if (seats_.size() > kSeatsKept) forgotten_ = seats_.extract(seats_.begin()).key();
}

std::shared_ptr<Seat> Node::LiveSeat() const {
  if (seats_.empty() || seats_.rbegin()->second->change) return nullptr;
  return seats_.rbegin()->second;
}

void Node::EndRound(Change change) {
  const std::shared_ptr<Seat> seat = LiveSeat();
  if (seat == nullptr) return;
  if (change.reason == Reason::kSuperseded) superseded_ = SupersededError(options_.name);
  seat->End(std::move(change));
}

void Node::SeeToCandidacy() {
  if (presence_ == nullptr) return;
  // Only those who depend on a chair stand for it: a node that is about to leave would not last.
  presence_->Stand(LiveSeat() != nullptr || (join_ != nullptr && join_->waiting()));
}

}  // namespace muster::rendezvous
