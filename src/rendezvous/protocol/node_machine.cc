#include "rendezvous/protocol/node_machine.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "muster/errors.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/protocol/errors.h"

namespace muster::rendezvous {
namespace {

using Reason = Change::Reason;

// Each doubling of the ticket waits this much longer before it claims the coordinator's role. So
// few nodes compete for it, and yet it is soon taken if hundreds have died.
constexpr double kClaimStepMillis = 50;
constexpr Duration kReopenPause{20};

Reason ReasonFor(const absl::Status& broken) {
  if (IsLeaseLost(broken)) return Reason::kLeaseLost;
  if (IsStoreReset(broken)) return Reason::kStoreReset;
  return IsSuperseded(broken) ? Reason::kSuperseded : Reason::kStoreError;
}

}  // namespace

std::vector<NodeAction> NodeMachine::Step(Event event, Now now) {
  now_ = now;
  // A lease goes into doubt alike when the store stands still and when this process does. Only in
  // the second case does a timer come late.
  const Duration third = Duration(options_.heartbeat_ttl) / 3;
  const bool late = in_session_ && core::Elapsed(session_.freeze_check_due, now.steady) > third;
  session_.was_frozen = late || (session_.was_frozen && now.steady >= session_.deadline);

  std::visit([this](auto& happened) { On(std::move(happened)); }, event);
  React();
  if (in_session_ && !Awaits(Purpose::kFreezeCheck)) {
    Ask(Purpose::kFreezeCheck, request::Timer{session_.freeze_check_due = now.steady + third});
  }
  return TakeActions();
}

void NodeMachine::On(const event::Leave& /*leave*/) {
  // Without this the coordinator would see only that the record is gone, and report a death.
  std::optional<Txn> announcement;
  if (in_round_ && !finished_) {
    const Cause cause{.kind = Cause::Kind::kPeerLeft, .peer = options_.name, .rank = round_.rank};
    announcement = round_.Fenced(Reopen(round_.sealed, cause, now_.wall));
  }
  EndRound({.reason = Reason::kPeerLeft, .peer = options_.name, .message = "this node left"});
  const LeaseId lease = CloseSession();
  FailJoin(absl::CancelledError("this node left"));
  run_ = held_name_at_ = 0;
  run_ended_ = absl::OkStatus();
  lost_ = if_lost_ = {};
  lineage_ = 0;
  saw_a_seal_ = reached_ = outlived_record_ = false;
  left_ = true;
  Do(action::Left{std::move(announcement), lease});
}

void NodeMachine::On(const event::LeaseRenewed& renewed) {
  reached_ = true;
  session_.lease = renewed.lease;
  session_.deadline = renewed.deadline;
}

void NodeMachine::On(event::ViewChanged changed) {
  WatchUpdate& update = changed.update;
  if (update.store_reset) return Break(RecordLostError());
  absl::Status fault;
  if (update.snapshot) {
    JobView view{.revision = update.revision};
    for (KeyValue& kv : *update.snapshot) fault.Update(view.Apply(keys_, std::move(kv), false));
    session_.claiming = false;  // A coordinator may have come and gone in the gap.
    Adopt(std::move(view), fault);
  }
  // One revision at a time: a round may have been sealed and ended again within one update.
  for (auto event = update.events.begin(); event != update.events.end();) {
    JobView view = session_.view;
    view.revision = event->kv.mod_revision;
    for (; event != update.events.end() && event->kv.mod_revision == view.revision; ++event) {
      const bool deleted = event->type == muster::Event::Type::kDelete;
      fault.Update(view.Apply(keys_, std::move(event->kv), deleted));
    }
    if (!Adopt(std::move(view), fault)) return;
  }
}

// Returns whether the session goes on.
bool NodeMachine::Adopt(JobView view, const absl::Status& fault) {
  const State& known = session_.view.state;
  const bool other_record =
      view.state.lineage != known.lineage || view.state.revision < known.revision;
  if (!fault.ok() || (known.revision != 0 && other_record)) {
    Break(fault.ok() ? RecordLostError() : fault);
    return false;
  }
  const State& state = (session_.view = std::move(view)).state;
  if (join_ && state.phase == Phase::kSealed && state.generation == join_->generation) {
    join_->seal = state;
  }
  session_.view.Settle();
  FollowRun(state);
  CheckRound();
  // It keeps its lease until its workers have stopped, which the newer node is waiting for.
  if (session_.view.replaced.contains(ReplacedKey(session_.lease))) {
    superseded_ = SupersededError(options_.name);
    EndRound({Reason::kSuperseded, options_.name, core::MessageOf(superseded_)});
    FailJoin(superseded_);
  }
  React();
  return in_session_;
}

void NodeMachine::On(const event::Answer& answer) {
  if (!Accept(answer)) return;
  const Purpose purpose = answer.purpose;
  if (next_ == purpose) next_.reset();
  if (purpose >= Purpose::kMarkFinished) return OnFinishAnswer(answer);
  if (purpose == Purpose::kActivityDelay || purpose == Purpose::kWriteActivity) {
    return OnActivityAnswer(answer);
  }
  if (!answer.reply.ok()) return OnError(purpose, answer.reply.status());
  const Reply& reply = *answer.reply;
  switch (purpose) {
    case Purpose::kClaimDelay:
      return Ask(
          Purpose::kClaim,
          Txn{.when = {Condition::Absent(kCoordinatorKey)},
              .then = {Op::Put(kCoordinatorKey, Encode(Note{options_.name}), session_.lease)}});
    case Purpose::kDiagnose:
      return OnDiagnosis(reply.txn);
    case Purpose::kReopenSession:
      return OpenSession();
    case Purpose::kGrantMarkLease:
      join_->mark_lease = reply.lease.lease.id;
      return PutRecord(join_->expected, join_->evicted);
    case Purpose::kPutRecord:
      return OnRecordPut(reply.txn);
    case Purpose::kReadRoster:
      return OnRoster(reply.stored);
    case Purpose::kConfirmRecord:
      return OnRecordConfirmed(reply.txn);
    default:
      return OnRunAnswer(purpose, reply);
  }
}

void NodeMachine::OnError(Purpose purpose, const absl::Status& error) {
  if (purpose == Purpose::kRevokeOwnLease || purpose == Purpose::kEvictNamesake) return;
  if (purpose == Purpose::kDiagnose) {
    return EndSession(IsStoreReset(error) || absl::IsCancelled(error) ? error : session_.broken);
  }
  // A round can run to its end without a coordinator.
  if (purpose == Purpose::kClaim && IsStoreFull(error) &&
      session_.view.state.phase == Phase::kSealed) {
    return SetTimer(Purpose::kClaimDelay, kFullStorePause);
  }
  if (purpose == Purpose::kReadEndAge && IsLeaseLost(error))
    return TakeRun(join_->undecided.run + 1);
  Break(error);
}

void NodeMachine::Next(Purpose purpose, Request request) {
  CancelNext();
  next_ = purpose;
  Ask(purpose, std::move(request));
}

void NodeMachine::CancelNext() {
  if (next_) Cancel(*std::exchange(next_, std::nullopt));
}

void NodeMachine::OpenSession() {
  if (!std::exchange(in_session_, true)) Do(action::OpenSession{!reached_});
}

// Does whatever the last event has made possible.
void NodeMachine::React() {
  const auto ready = [this] {
    return session_.lease != LeaseId::kNone && session_.view.revision != 0 && session_.broken.ok();
  };
  if (ready() && join_ && !next_) AdvanceJoin();
  if (ready()) Campaign();
  if (!in_round_) activity_.clear();
  if (ready()) ShareActivity();
}

// The view says who the coordinator is, not the claim's reply, which may be lost or late.
void NodeMachine::Campaign() {
  const JobView& view = session_.view;
  const Revision own = view.coordinator_lease == session_.lease ? view.coordinator_revision : 0;
  if (std::exchange(session_.coordinating, own) != own) Do(action::Coordinate{own});
  // Only those who depend on a coordinator claim the role: a node about to leave would not last.
  const bool claim = view.coordinator_revision == 0 && (in_round_ || waiting());
  if (std::exchange(session_.claiming, claim) == claim && claim) return;
  Cancel(Purpose::kClaimDelay);
  Cancel(Purpose::kClaim);
  if (!claim) return;
  const double steps = std::log2(std::max(static_cast<double>(session_.ticket), 1.0));
  SetTimer(Purpose::kClaimDelay, Duration(std::lround(kClaimStepMillis * steps)));
}

// A lease also ends when a newer node takes the name, and when the store is reset. And a store that
// is full may have completed the job.
void NodeMachine::Break(const absl::Status& why) {
  if (!IsLeaseLost(why) && !IsStoreFull(why)) return EndSession(why);
  if (!session_.broken.ok()) return;
  session_.broken = why;
  CancelNext();
  Ask(Purpose::kDiagnose, Txn{.then = {ReadKey(MemberKey(options_.name)), ReadState()}});
}

void NodeMachine::OnDiagnosis(const TxnResult& found) {
  const auto holder = DecodeOrDefault<MemberRecord>(keys_, found.results[0]);
  if (holder.ok() && holder->replaces == incarnation_) {
    return EndSession(SupersededError(options_.name));
  }
  const absl::StatusOr<State> state = StateIn(keys_, found.results[1]);
  const std::uint64_t known = session_.view.state.lineage;
  if (state.ok() && known != 0 && state->lineage != known) return EndSession(RecordLostError());
  if (state.ok() && state->ended() && IsStoreFull(session_.broken)) {
    FollowRun(*state);
    if (in_round_) EndRound(round_.ChangeTo(*state));
    if (!run_ended_.ok()) return EndSession(run_ended_);
  }
  EndSession(session_.broken);
}

void NodeMachine::EndSession(absl::Status why) {
  // Calls that wait are told of a closed connection by the connection, as an error.
  if (!absl::IsCancelled(why)) {
    EndRound({.reason = ReasonFor(why), .peer = options_.name, .message = core::MessageOf(why)});
  }
  if (IsSuperseded(why)) superseded_ = why;
  if (IsStoreReset(why) && run_ended_.ok()) {
    outlived_record_ |= run_ != 0 && lineage_ == 0;  // It waited for a job that it had yet to see.
    run_ = 0;
  }
  if (join_ && !IsLeaseLost(why) && !IsStoreReset(why)) return FailJoin(std::move(why));

  // A store that was restored from a snapshot may still have the lease, and this node's record.
  const LeaseId lease = CloseSession(IsStoreReset(why));
  if (lease != LeaseId::kNone && !IsLeaseLost(why)) {
    Ask(Purpose::kRevokeOwnLease, request::Revoke{lease});
  }
  if (!join_) return;
  join_ = Join{.sync = std::move(join_->sync)};
  Next(Purpose::kReopenSession, request::Timer{now_.steady + kReopenPause});
}

LeaseId NodeMachine::CloseSession(bool store_reset) {
  if (session_.view.revision != 0) if_lost_ = Recall(store_reset);
  CancelNext();
  for (const Purpose purpose :
       {Purpose::kClaimDelay, Purpose::kClaim, Purpose::kFreezeCheck, Purpose::kDiagnose,
        Purpose::kActivityDelay, Purpose::kWriteActivity}) {
    Cancel(purpose);
  }
  if (std::exchange(in_session_, false)) Do(action::CloseSession{});
  return std::exchange(session_, {}).lease;
}

void NodeMachine::CheckRound() {
  const State& state = session_.view.state;
  if (in_round_ && (state.revision != round_.sealed.revision || state.ended())) {
    EndRound(round_.ChangeTo(state));
  }
}

void NodeMachine::EndRound(Change change) {
  if (!std::exchange(in_round_, false)) return;
  CancelNext();
  lost_round_with_lease_ = change.reason == Reason::kLeaseLost;
  if (change.reason == Reason::kSuperseded) superseded_ = SupersededError(options_.name);
  Do(action::RoundEnded{std::move(change)});
}

}  // namespace muster::rendezvous
