// Which run of the job is this node's. A node that was started before a run ended must never open
// the next, and one that was started after must not take the old run's result for its own.
#include <algorithm>

#include "rendezvous/format/keys.h"
#include "rendezvous/protocol/errors.h"
#include "rendezvous/protocol/member_table.h"
#include "rendezvous/protocol/node_machine.h"

namespace muster::rendezvous {
namespace {

// The message of an end that a node of the next run wrote. Its time says nothing about the work's.
constexpr std::string_view kEndRecordedLate = "its end was recorded when the next run began";
// If the last node to finish is alive, it writes the end well within this.
constexpr Duration kEndDelay{2'000};

}  // namespace

void NodeMachine::FollowRun(const State& state) {
  const bool other_record = lineage_ != 0 && state.lineage != lineage_;
  lineage_ = state.lineage;
  if (other_record) lost_ = if_lost_;
  outlived_record_ |= other_record;
  if (!run_ended_.ok()) return;
  if (other_record || state.next_run() < run_) run_ = 0;
  if (run_ == 0 || state.next_run() == run_) return;
  run_ended_ =
      JobEndedError(state.run == run_ ? Describe(state) : "the job ended, and another run began");
  if (state.completed_by_delete) {
    Do(action::Warn{"it has completed, but the store is full (on etcd, see its NOSPACE alarm)"});
  }
}

void NodeMachine::TakeRun(std::int64_t run) {
  run_ = run;
  outlived_record_ = false;
  FollowRun(session_.view.state);
}

void NodeMachine::ChooseRun() {
  const State& state = session_.view.state;
  // A job that the store has lost goes on as the first run of its new record.
  if (outlived_record_ && state.next_run() > 1) return TakeRun(1);
  if (state.phase == Phase::kOpen) return TakeRun(state.run);
  if (state.ended() && state.cause.detail == kEndRecordedLate) return TakeRun(state.next_run());
  if (state.revision == join_->stale_state && state.phase == join_->undecided.phase) return;
  join_->undecided = state;
  if (state.ended()) {
    return Next(Purpose::kReadEndTime, Txn{.then = {ReadKey(LogKey(state.events - 1))}});
  }
  // All the members may have finished and died before one could write the end.
  Next(Purpose::kReadMarks, Txn{.when = {Condition::ModifiedAt(kStateKey, state.revision)},
                                .then = {ReadPrefix(kFinishedPrefix)}});
}

// Two clocks must agree that a run ended after this node's start, as each can err. Another
// machine's wall clock dates the end. So does the job's lease, which was refreshed then, but which
// etcd also refreshes when it restarts or elects a leader.
void NodeMachine::OnRunAnswer(Purpose purpose, const Reply& reply) {
  using std::chrono::seconds;
  if (!join_) return;
  const State& state = join_->undecided;
  const auto ask_age = [&] {
    join_->age_asked = now_.steady;
    Next(Purpose::kReadEndAge, request::TimeToLive{state.lease});
  };
  switch (purpose) {
    case Purpose::kReadMarks:
      if (!reply.txn.succeeded) break;
      if (std::ssize(MemberTable::Of(keys_, reply.txn.results[0].kvs).FinishedRanks(state)) <
          state.members.size()) {
        return TakeRun(state.run);
      }
      return Next(Purpose::kAwaitEnd, request::Timer{now_.steady + kEndDelay});
    case Purpose::kAwaitEnd: {
      const Cause late{.kind = Cause::Kind::kEnded, .detail = std::string(kEndRecordedLate)};
      return Next(Purpose::kWriteLateEnd, End(state, Phase::kCompleted, late, now_.wall).txn);
    }
    case Purpose::kWriteLateEnd:
      break;
    case Purpose::kReadEndTime: {
      const auto end = DecodeOrDefault<LogEntry>(keys_, reply.txn.results[0]);
      const bool later = end.ok() && end->event.time > started_.wall;
      return later && state.lease != LeaseId::kNone ? ask_age() : TakeRun(state.run + 1);
    }
    case Purpose::kReadEndAge: {
      const seconds age = reply.lease.lease.ttl - reply.lease.remaining;
      const auto own_age = join_->age_asked - started_.steady;
      // The coordinator of a new run refreshes the lease too.
      if (age <= own_age) {
        return Next(Purpose::kConfirmEnd, Txn{.then = {ReadKey(kStateKey)}});
      }
      // The age is rounded up. If that leaves the order open, it is asked for again when this
      // node's own age is a whole number of seconds.
      if (std::exchange(join_->age_asked_twice, true) ||
          age > std::chrono::ceil<seconds>(own_age)) {
        return TakeRun(state.run + 1);
      }
      return Next(Purpose::kAwaitWholeSecond,
                  request::Timer{started_.steady +
                                 std::chrono::ceil<seconds>(now_.steady - started_.steady)});
    }
    case Purpose::kAwaitWholeSecond:
      return ask_age();
    case Purpose::kConfirmEnd: {
      const std::vector<KeyValue>& stored = reply.txn.results[0].kvs;
      const bool unchanged = !stored.empty() && stored[0].mod_revision == state.revision;
      return TakeRun(unchanged ? state.run : state.run + 1);
    }
    default:
      return;
  }
  join_->stale_state = state.revision;
}

LostJob NodeMachine::Recall(bool store_reset) const {
  using Doubt = LostJob::Doubt;
  const State& state = session_.view.state;
  const bool formed = state.last_sealed != 0;
  LostJob job = formed ? LostJob{.restarts = std::max(state.restarts, lost_.restarts)} : lost_;
  const bool in_touch = store_reset && now_.steady < session_.deadline;
  if (!in_touch && session_.was_frozen) return {.doubt = Doubt::kFrozen, .restarts = job.restarts};

  const bool member =
      store_reset && formed && session_.member_of == state.last_sealed && !lost_round_with_lease_;
  if (member) {
    job.generation = session_.member_of;
    job.size = round_.size;
    job.spares = std::max(session_.nodes - round_.size, 0);
  }
  // While its lease holds, a job cannot complete without a member that has yet to finish.
  const bool needed = !formed || (member && !finished_);
  if (!in_touch || !needed) job.doubt = std::max(job.doubt, Doubt::kCutOff);
  if (member && finished_) job.doubt = Doubt::kFrozen;  // If all had, the job has completed.
  return job;
}

}  // namespace muster::rendezvous
