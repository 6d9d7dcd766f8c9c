#include "rendezvous/protocol/coordinator_machine.h"

#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"
#include "muster/errors.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/format/limits.h"
#include "rendezvous/format/names.h"
#include "rendezvous/protocol/errors.h"
#include "rendezvous/protocol/join_progress.h"

namespace muster::rendezvous {
namespace {

constexpr Duration kRetryPause{100};
constexpr Duration kProgressPause{100};
constexpr Duration kLongestHoldStep{1'000};
constexpr Duration kPromptAnswer{2'000};  // A read that took longer may have waited out an outage.
// A decision looks at every node, so while a large job waits, they are spaced out.
constexpr int kNodesPerMillisecond = 100;

absl::Status RosterTooLarge(int nodes, std::size_t bytes, const char* limit) {
  return absl::ResourceExhaustedError(
      absl::StrCat("the roster of ", nodes, " nodes has ", bytes, " bytes", limit));
}

LeaseId LeaseToKeep(const State& state) { return state.ended() ? LeaseId::kNone : state.lease; }

}  // namespace

std::vector<CoordinatorAction> CoordinatorMachine::Step(Event event, Now now) {
  now_ = now;
  std::visit([this](auto& happened) { On(std::move(happened)); }, event);
  return TakeActions();
}

void CoordinatorMachine::On(JobView view) {
  const JobView before = std::exchange(view_, std::move(view));
  const State& state = view_.state;
  if (before.revision == 0 && state.revision != 0) {
    Ask(Purpose::kReadProgress, Txn{.then = {ReadKey(kProgressKey)}});
  }
  if (before.revision == 0 || before.state.revision == 0 || before.state.phase != state.phase ||
      before.state.generation != state.generation) {
    since_ = now_.steady;
    held_ = {};
    Cancel(Purpose::kHoldStep);
    Cancel(Purpose::kHoldProbe);
    progress_stale_ = true;
  }
  if (LeaseToKeep(before.state) != LeaseToKeep(state)) Do(action::KeepJobAlive{LeaseToKeep(state)});
  if (before.state.lease != state.lease) {
    old_lease_ = before.state.lease;
    old_lease_until_ = state.generation;
    RetireOldLease();
  }
  DecideSoon();
}

void CoordinatorMachine::On(const event::MembersChanged& changed) {
  const WatchUpdate& update = changed.update;
  // The table stays as it was, since the node has yet to ask how many were in it.
  if (update.store_reset) return Do(action::Resign{RecordLostError()});
  if (update.snapshot) table_ = MemberTable::Of(config_.keys, *update.snapshot);
  for (const muster::Event& event : update.events) {
    if (event.type == muster::Event::Type::kPut) {
      table_.Put(config_.keys, event.kv, now_.steady);
    } else {
      table_.Delete(event.kv.key);
    }
  }
  table_.revision = update.revision;
  progress_stale_ = true;
  DecideSoon();
}

void CoordinatorMachine::On(event::Answer answer) {
  if (!Accept(answer)) return;
  const Purpose purpose = answer.purpose;
  if (!answer.reply.ok()) {
    const absl::Status& error = answer.reply.status();
    // The job can do without these.
    if (purpose == Purpose::kWriteProgress || purpose == Purpose::kReadTakenNames ||
        purpose == Purpose::kRevokeOldLease) {
      return;
    }
    if (!IsLeaseLost(error)) return Do(action::Resign{error});
    // The job's lease ran out, before or after it was first used.
    acted_at_ = 0;
    not_before_ = now_.steady + kRetryPause;
    return DecideSoon();
  }
  Reply& reply = *answer.reply;
  switch (purpose) {
    case Purpose::kDecide:
      return DecideNow();
    case Purpose::kReadLastRound:
      last_round_error_ = reply.stored.roster.status();
      last_round_ = last_round_error_.ok() ? RanksOf(*reply.stored.roster) : RanksByName();
      last_topology_ = reply.stored.roster.value_or(Roster()).topology;
      break;
    case Purpose::kGrantJobLease:
      new_lease_ = reply.lease.lease.id;
      break;
    case Purpose::kPackRoster:
      return WriteSeal(std::move(reply.packed));
    case Purpose::kHoldStep:
      return Ask(Purpose::kHoldProbe, Txn{.then = {CountKeys(kCoordinatorKey)}});
    case Purpose::kHoldProbe:
      if (now_.steady <= hold_due_ + kPromptAnswer) held_ += hold_step_;
      break;
    case Purpose::kReadProgress:
      // A count from before this node came may be of an attempt that was given up long ago.
      for (const KeyValue& kv : reply.txn.results[0].kvs) {
        if (kv.mod_revision < config_.joined) continue;
        progress_ = Decode<JoinProgress>(config_.keys, kv).value_or(JoinProgress());
      }
      break;
    case Purpose::kProgressDelay:
      return WriteProgress();
    case Purpose::kReadTakenNames: {
      // The marks that keep replaced nodes out may be on it. It then runs out by itself.
      const std::vector<KeyValue>& marks = reply.txn.results[0].kvs;
      const LeaseId lease = std::exchange(old_lease_, LeaseId::kNone);
      if (std::none_of(marks.begin(), marks.end(), [&](auto& kv) { return kv.lease == lease; })) {
        Ask(Purpose::kRevokeOldLease, request::Revoke{lease});
      }
      return;
    }
    default:
      break;
  }
  DecideSoon();
}

void CoordinatorMachine::DecideSoon() {
  const TimePoint at = std::max(now_.steady, not_before_);
  if (Awaits(Purpose::kDecide) && decide_at_ <= at) return;
  Ask(Purpose::kDecide, request::Timer{decide_at_ = at});
}

void CoordinatorMachine::DecideNow() {
  RetireOldLease();
  if (table_.revision == 0 || acted_at_ == view_.revision) return;
  for (const Purpose under_way :
       {Purpose::kReadLastRound, Purpose::kGrantJobLease, Purpose::kPackRoster, Purpose::kWrite}) {
    if (Awaits(under_way)) return;
  }
  const State& state = view_.state;
  if (std::exchange(last_round_generation_, state.last_sealed) != state.last_sealed) {
    return Ask(Purpose::kReadLastRound, request::ReadRoster{state.last_sealed});
  }
  std::visit(
      [this](const auto& decided) { Carry(decided); },
      Decide({config_.options, state, view_.refusals, table_, last_round_, last_round_error_,
              now_.steady, since_, !view_.replaced.empty(), held_, view_.aside, last_topology_}));
}

void CoordinatorMachine::Carry(const decision::Wait& wait) {
  not_before_ = now_.steady + Duration(nodes() / kNodesPerMillisecond);
  if (wait.until != TimePoint::max())
    Ask(Purpose::kDecide, request::Timer{decide_at_ = wait.until});
  if (!progress_stale_ || view_.state.phase != Phase::kOpen || Awaits(Purpose::kReadProgress) ||
      Awaits(Purpose::kProgressDelay) || Awaits(Purpose::kWriteProgress)) {
    return;
  }
  // Every waiting node may watch the count, so a large job's is written less often.
  SetTimer(Purpose::kProgressDelay, kProgressPause + Duration(nodes()));
}

// A member that cannot reach the store has not heard that its round is over, and may still work. So
// the time passes in steps, each of which counts only if the store answers at its end.
void CoordinatorMachine::Carry(const decision::Hold& hold) {
  Carry(decision::Wait{});
  if (Awaits(Purpose::kHoldStep) || Awaits(Purpose::kHoldProbe)) return;
  hold_step_ = std::min(hold.limit - held_, kLongestHoldStep);
  Ask(Purpose::kHoldStep, request::Timer{hold_due_ = now_.steady + hold_step_});
}

void CoordinatorMachine::Carry(const decision::Open& open) {
  const State& from = view_.state;
  State to = from;
  if (from.revision == 0 || from.ended()) {
    to = {.lineage = from.revision == 0 ? config_.lineage : from.lineage,
          .run = from.next_run(),
          .last_run_completed = from.phase == Phase::kCompleted,
          .max_restarts = config_.options.max_restarts,
          .retention_seconds = config_.options.retention.count(),
          .lease = from.lease};
  }
  to.generation = open.generation;
  if (open.generation > from.next_generation()) to.cause = {.kind = Cause::Kind::kStoreReset};
  if (to.retention_seconds != from.retention_seconds) {
    if (!HasNewLease()) return;
    to.lease = std::exchange(new_lease_, LeaseId::kNone);
  }
  Write(Guarded(Open(from, std::move(to), now_.wall)));
}

void CoordinatorMachine::Carry(const decision::Refuse& refuse) {
  std::vector<Revision> records;
  for (const Member* member : refuse.members) records.push_back(member->revision);
  Refuse(refuse.error, std::move(records));
}

void CoordinatorMachine::Carry(const decision::Settle& settle) {
  State settled = view_.state;
  settled.history = settle.history;
  settled.restarts = settle.restarts;
  const RestartCause& cause = *settle.history.cause;
  std::vector<Op> more = {
      PutPastRound(settle.history, cause.generation, settle.failure, settled.lease)};
  if (settle.failure) {
    const std::string record = Encode(*settle.failure);
    more.push_back(Op::Put(LastFailureKey(settled.run), record, settled.lease));
    if (settle.is_first)
      more.push_back(Op::Put(FirstFailureKey(settled.run), record, settled.lease));
  }
  if (!settle.release.empty()) more.push_back(Op::Delete(KeyRange::Key(AsideKey(settle.release))));
  const auto with_more = [&](Txn txn) {
    txn.then.insert(txn.then.end(), more.begin(), more.end());
    return Guarded(std::move(txn));
  };
  if (!settle.end.empty()) {
    const Cause why{.kind = Cause::Kind::kEnded, .peer = cause.node, .detail = settle.end};
    Ending ending = End(settled, Phase::kFailed, why, now_.wall);
    ending.txn = with_more(std::move(ending.txn));
    return Write(std::move(ending));
  }
  JobEvent news{now_.wall, cause.generation, "", cause.node, cause.message};
  if (cause.message != settled.cause.detail) news.kind = "cause";
  if (!settle.quarantine.empty()) {
    news.kind = kQuarantined;
    news.message = settled.history.cause->message +=
        "; " + Show(settle.quarantine) + " is quarantined, as it is the cause twice running";
    more.push_back(Op::Put(AsideKey(settle.quarantine), Encode(Note{news.kind}), settled.lease));
  }
  Write(with_more(Settle(view_.state, std::move(settled), std::move(news))));
}

void CoordinatorMachine::Carry(const decision::Seal& seal) {
  constexpr std::size_t kFramingBytes = 16;  // For each node, at most.
  if (seal.new_retention && !HasNewLease()) return;
  Roster roster{.read_at = table_.revision, .restarts = seal.restarts};
  std::vector<Revision> records;
  std::size_t bytes = kFramingBytes;
  for (const Member* member : seal.ranked) {
    bytes += member->name.size() + member->record.value.size() + member->record.topology.size() +
             kFramingBytes;
    if (bytes <= kMaxInflatedBytes) {
      roster.peers.push_back(
          {member->name, static_cast<int>(records.size()), member->record.value});
      roster.topology.push_back(member->record.topology);
    }
    records.push_back(member->revision);
  }
  if (bytes > kMaxInflatedBytes) {
    return Refuse(RosterTooLarge(std::ssize(records), bytes, ", and the limit is 64 MiB"), records);
  }

  if (std::all_of(roster.topology.begin(), roster.topology.end(),
                  std::mem_fn(&std::string::empty))) {
    roster.topology.clear();
  }

  State from = view_.state;
  const bool clean_start = seal.new_submission && from.last_sealed != 0;
  if (clean_start) from.history = {};
  State& to = sealing_ = from;
  to.phase = Phase::kSealed;
  to.last_sealed = to.generation;
  to.settings = seal.ranked.front()->record.settings;
  to.restarts = seal.restarts;
  if (to.restarts == 0) to.max_restarts = config_.options.max_restarts;
  to.cause.detail.clear();  // The timeline has it, and this goes to every node.
  to.cause.lost = {};
  to.members = RevisionList(records);
  if (seal.new_retention) {
    to.retention_seconds = config_.options.retention.count();
    to.lease = std::exchange(new_lease_, LeaseId::kNone);
  }
  std::set<std::int64_t> held;
  for (const auto& [name, member] : table_.members) held.insert(member.record.generation);
  seal_ = Guarded(Seal(from, to, held, now_.wall));
  // The table may show a namesake before the view does.
  if (view_.replaced.empty()) seal_.when.push_back({.range = KeyRange::Prefix(kReplacedPrefix)});
  if (LiveRefusals().empty()) seal_.then.push_back(Op::Delete(KeyRange::Key(kRefusalsKey)));
  if (seal.new_submission) seal_.then.push_back(Op::Delete(KeyRange::Key(LastFailureKey(to.run))));
  if (clean_start) {
    seal_.then.push_back(Op::Delete(KeyRange::Prefix(kAsidePrefix)));
    seal_.then.push_back(Op::Delete(KeyRange::Key(kPausesKey)));
  }
  Ask(Purpose::kPackRoster, request::PackRoster{std::move(roster)});
}

void CoordinatorMachine::WriteSeal(std::string roster) {
  if (sealing_.revision != view_.state.revision) return DecideSoon();
  const std::size_t bytes = roster.size() + Encode(sealing_).size() + kRequestOverheadBytes;
  if (bytes <= std::min(kMaxCompressedBytes, config_.max_request_bytes)) {
    seal_.then.push_back(Op::Put(RosterKey(sealing_.generation), roster, sealing_.lease));
    return Write(std::move(seal_));
  }
  std::vector<Revision> records(sealing_.members.size());
  for (int rank = 0; rank < std::ssize(records); ++rank) records[rank] = sealing_.members.at(rank);
  Refuse(RosterTooLarge(sealing_.members.size(), bytes,
                        " when compressed, and the limit is 1.5 MiB or the store's, if lower"),
         records);
}

void CoordinatorMachine::Carry(const decision::Reopen& reopen) {
  Write(Guarded(Reopen(view_.state, reopen.cause, now_.wall)));
}

void CoordinatorMachine::Carry(const decision::End& end) {
  Ending ending = End(view_.state, end.phase, end.cause, now_.wall);
  ending.txn = Guarded(std::move(ending.txn));
  Write(std::move(ending));
}

void CoordinatorMachine::Refuse(const absl::Status& error, std::vector<Revision> records) {
  records.resize(std::min<std::size_t>(records.size(), kMaxPeers));
  Refusals refusals = LiveRefusals();
  refusals.push_back({error, RevisionList(records)});
  Write(Guarded({.when = {Condition::ModifiedAt(kStateKey, view_.state.revision)},
                 .then = {Op::Put(kRefusalsKey, Encode(refusals), view_.state.lease)}}));
}

Txn CoordinatorMachine::Guarded(Txn txn) const {
  txn.when.push_back(Condition::ModifiedAt(kCoordinatorKey, config_.claimed));
  return txn;
}

void CoordinatorMachine::Write(Request request) {
  acted_at_ = view_.revision;
  Ask(Purpose::kWrite, std::move(request));
}

bool CoordinatorMachine::HasNewLease() {
  if (new_lease_ != LeaseId::kNone) return true;
  Ask(Purpose::kGrantJobLease, request::Grant{config_.options.retention});
  return false;
}

void CoordinatorMachine::WriteProgress() {
  const State& state = view_.state;
  if (state.phase != Phase::kOpen || state.revision == 0 || Awaits(Purpose::kReadLastRound) ||
      last_round_generation_ != state.last_sealed) {
    return;
  }
  progress_stale_ = false;
  if (progress_.generation != state.generation) progress_ = {};
  Members came = table_.Applicants(state, view_.refusals);
  std::erase_if(came, [this](const Member* node) {
    return !node->record.unfit.empty() || view_.aside.contains(node->name);
  });
  progress_ = {state.generation,
               CountArrivals(config_.options, came, last_round_, progress_.progress)};
  Ask(Purpose::kWriteProgress,
      Guarded({.when = {Condition::ModifiedAt(kStateKey, state.revision)},
               .then = {Op::Put(kProgressKey, Encode(progress_), state.lease)}}));
}

// The keys of another retention stay only while a live node may ask for its roster among them.
void CoordinatorMachine::RetireOldLease() {
  if (old_lease_ == LeaseId::kNone || table_.revision == 0 || Awaits(Purpose::kReadTakenNames)) {
    return;
  }
  for (const auto& [name, member] : table_.members) {
    if (member.record.generation < old_lease_until_) return;
  }
  Ask(Purpose::kReadTakenNames, Txn{.then = {ReadPrefix(TakenKey(""))}});
}

Refusals CoordinatorMachine::LiveRefusals() const {
  Refusals refusals = view_.refusals;
  if (refusals.empty()) return refusals;
  std::set<Revision> live;
  for (const auto& [name, member] : table_.members) live.insert(member.revision);
  std::erase_if(refusals, [&](const Refusal& refusal) {
    for (int i = 0; i < refusal.records.size(); ++i) {
      if (live.contains(refusal.records.at(i))) return false;
    }
    return true;
  });
  return refusals;
}

}  // namespace muster::rendezvous
