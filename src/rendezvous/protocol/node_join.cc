// From a Sync to a rank: the node puts its record, and waits for a seal that lists it.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/protocol/errors.h"
#include "rendezvous/protocol/node_machine.h"

namespace muster::rendezvous {

void NodeMachine::On(event::Sync sync) {
  if (std::exchange(left_, false)) started_ = now_;
  // The coordinator sees the new record, and ends the round for the others.
  EndRound({.reason = Change::Reason::kRestartRequested,
            .peer = options_.name,
            .message = "this node synced again"});
  join_ = Join{.sync = std::move(sync)};
  run_ended_.ok() ? OpenSession() : FailJoin(run_ended_);
}

void NodeMachine::AdvanceJoin() {
  if (run_ == 0) ChooseRun();
  if (run_ == 0) return;
  const JobView& view = session_.view;
  const bool outdated = view.state.next_generation() > session_.asked;
  if (join_->applied && outdated && !join_->passed_over) {
    const std::optional<State>& seal = join_->seal;
    const std::optional<int> rank = seal ? seal->members.Find(session_.record) : std::nullopt;
    const bool listed = rank && CanName(seal->revision, session_.record);
    const bool has_roster = listed && view.roster && view.roster->mod_revision == seal->revision;
    if (listed && (has_roster || join_->sync.rank_only)) {
      return Enter(*seal, *rank, seal->members.size(), view.roster);
    }
    // The seal may have fallen into a gap in the watch. Its roster is kept for this node.
    if (listed || !seal) return Next(Purpose::kReadRoster, request::ReadRoster{session_.asked});
    saw_a_seal_ = true;
  }
  if (!run_ended_.ok()) return FailJoin(run_ended_);
  for (const Refusal& refusal : view.refusals) {
    if (join_->applied && refusal.records.Find(session_.record)) return FailJoin(refusal.error);
  }
  if (!join_->applied || outdated) PutRecord(session_.record, LeaseId::kNone);
}

// The guard on the record's own revision lets it apply once at most, however late a copy arrives.
void NodeMachine::PutRecord(Revision expected, LeaseId evicted) {
  const State& state = session_.view.state;
  Join& join = *join_;
  join.expected = expected;
  join.evicted = evicted;
  join.passed_over = false;
  join.seal.reset();
  join.generation = std::max(state.next_generation(), last_generation_ + 1);
  join.record =
      Encode(MemberRecord{.incarnation = incarnation_,
                          .replaces = replaces_,
                          .run = run_,
                          .generation = join.generation,
                          .member_of = session_.member_of,
                          .settings = {options_.min_peers, options_.max_peers, options_.order},
                          .rank = join.sync.rank,
                          .hosts_store = options_.hosts_store,
                          .address = options_.address,
                          .value = join.sync.value,
                          .has_working_key = true,
                          .lost = lost_,
                          .saw_a_seal = saw_a_seal_,
                          .topology = options_.topology,
                          .unfit = join.sync.unfit,
                          .failure = failure_});
  const std::string key = MemberKey(options_.name);
  const std::string taken = TakenKey(options_.name);
  Txn txn{.when = {Condition::ModifiedAt(key, expected)},
          .then = {Op::Put(key, join.record, session_.lease),
                   Op::Put(WorkingKey(options_.name), "", session_.lease)},
          .otherwise = {ReadKey(key), ReadKey(taken)}};

  // A node that takes a name leaves a mark, so that the older stays out when the newer has gone.
  // It needs a lease of its own if the job has none yet, or may be about to get another.
  const bool lasting = state.retention_seconds == options_.retention.count();
  const LeaseId mark_lease =
      lasting && state.lease != LeaseId::kNone ? state.lease : join.mark_lease;
  if (held_name_at_ != 0) {
    txn.when.push_back({.range = KeyRange::Key(taken),
                        .field = Condition::Field::kModRevision,
                        .relation = Condition::Relation::kLess,
                        .number = held_name_at_ + 1});
  } else if (evicted != LeaseId::kNone) {
    if (mark_lease == LeaseId::kNone) {
      return Next(Purpose::kGrantMarkLease, request::Grant{options_.retention});
    }
    txn.then.push_back(Op::Put(taken, "", mark_lease));
  }
  if (evicted != LeaseId::kNone && join.sync.await_namesake) {
    txn.then.push_back(Op::Put(ReplacedKey(evicted), "", evicted));
  }
  // One ticket lasts for the session, which keeps a whole job's rejoining cheap.
  if (session_.ticket == 0) {
    const Op read_ticket = Op::Read(KeyRange::Key(kTicketKey), {.keys_only = true});
    txn.then.insert(txn.then.end(), {Op::Put(kTicketKey, "", session_.lease), read_ticket});
    txn.otherwise.push_back(read_ticket);
  }
  Next(Purpose::kPutRecord, std::move(txn));
}

void NodeMachine::OnRecordPut(const TxnResult& result) {
  Revision revision = result.revision;
  if (!result.succeeded) {
    const std::vector<KeyValue>& taken = result.results[1].kvs;
    if (held_name_at_ != 0 && !taken.empty() && taken[0].mod_revision > held_name_at_) {
      return Break(SupersededError(options_.name));
    }
    if (result.results[0].kvs.empty()) return PutRecord(0, LeaseId::kNone);
    const KeyValue& kv = result.results[0].kvs[0];
    revision = kv.mod_revision;
    // Unless an attempt whose reply was lost put it there, somebody holds the name.
    if (kv.value != join_->record || kv.lease != session_.lease) {
      const absl::StatusOr<MemberRecord> holder = Decode<MemberRecord>(keys_, kv);
      if (!holder.ok()) return FailJoin(holder.status());
      if (holder->incarnation == incarnation_) return PutRecord(revision, LeaseId::kNone);
      // Whoever holds a name that this node has held before came later.
      if (holder->replaces == incarnation_ ||
          (has_held_name_ && holder->incarnation != replaces_)) {
        return Break(SupersededError(options_.name));
      }
      replaces_ = holder->incarnation;
      return PutRecord(revision, kv.lease);
    }
  }
  // The older node may be the coordinator, and if it lives, this is how it finds out.
  if (join_->evicted != LeaseId::kNone && !join_->sync.await_namesake)
    Ask(Purpose::kEvictNamesake, request::Revoke{join_->evicted});
  if (session_.ticket == 0) {
    const std::vector<KeyValue>& drawn = result.results.back().kvs;
    session_.ticket = drawn.empty() ? 1 : drawn[0].version;
  }
  session_.record = held_name_at_ = revision;
  session_.asked = join_->generation;
  join_->applied = has_held_name_ = true;
}

void NodeMachine::OnRoster(const StoredRoster& stored) {
  if (!stored.roster.ok()) return FailJoin(stored.roster.status());
  const Roster& roster = *stored.roster;
  const auto own = std::find_if(roster.peers.begin(), roster.peers.end(),
                                [&](const Peer& peer) { return peer.name == options_.name; });
  join_->passed_over = true;
  if (own == roster.peers.end()) return;
  if (join_->seal && join_->seal->revision == stored.kv->mod_revision) {
    return Enter(*join_->seal, own->rank, join_->seal->members.size(), stored.kv);
  }
  // The record under this name at read_at was this node's, unless a newer node had replaced it.
  if (join_->seal || session_.record >= stored.kv->mod_revision ||
      session_.record > roster.read_at) {
    return;
  }
  join_->found = {.rank = own->rank,
                  .size = static_cast<int>(roster.peers.size()),
                  .sealed = {.lineage = lineage_,
                             .run = run_,
                             .generation = session_.asked,
                             .phase = Phase::kSealed,
                             .restarts = roster.restarts,
                             .max_restarts = options_.max_restarts,
                             .revision = stored.kv->mod_revision}};
  join_->roster = stored.kv;
  Next(Purpose::kConfirmRecord, Txn{.then = {ReadKey(MemberKey(options_.name))}});
}

void NodeMachine::OnRecordConfirmed(const TxnResult& result) {
  const std::vector<KeyValue>& own = result.results[0].kvs;
  if (own.empty() || own[0].mod_revision != session_.record) return;
  Enter(join_->found.sealed, join_->found.rank, join_->found.size, join_->roster);
}

void NodeMachine::Enter(State sealed, int rank, int size, std::shared_ptr<const KeyValue> roster) {
  // No reason to refuse a node, but the result would depend on which node's worker fails.
  if (options_.max_restarts != sealed.max_restarts) {
    Do(action::Warn{absl::StrCat(
        "the nodes disagree about the most restarts: ", options_.max_restarts, " here and ",
        sealed.max_restarts, " on another; the limit of the node that reports a failure applies")});
  }
  round_ = {options_.name, incarnation_, session_.record, rank, size, std::move(sealed)};
  Do(action::Joined{round_, join_->sync.rank_only ? nullptr : std::move(roster)});
  join_.reset();
  session_.member_of = last_generation_ = round_.generation();
  in_round_ = saw_a_seal_ = true;
  finished_ = lost_round_with_lease_ = false;
  failure_.reset();
  replaces_ = 0;
  lost_ = {};
  CheckRound();  // Faster peers may have ended it already. It is this node's round all the same.
}

void NodeMachine::FailJoin(absl::Status why) {
  if (!join_) return;
  join_.reset();
  Do(action::JoinFailed{std::move(why), CloseSession()});
}

}  // namespace muster::rendezvous
