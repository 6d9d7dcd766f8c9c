#include "rendezvous/round_calls.h"

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "rendezvous/ending.h"
#include "rendezvous/floor.h"
#include "rendezvous/steps.h"
#include "rendezvous/transitions.h"
#include "store/await.h"
#include "store/retry.h"

namespace muster::rendezvous {
namespace {

using Recogniser = absl::AnyInvocable<bool(const State&)>;

// Commits a transition from the seat's round. If the fence stops it, `wanted` says whether the
// state is nonetheless what was asked for: an earlier attempt's reply may have been lost.
core::Pending Transit(const SeatPtr& seat, Txn txn, Recogniser wanted, const CallOptions& call,
                      Acknowledge done) {
  txn.when = seat->Fence();
  txn.otherwise = {Op::Read(KeyRange::Key(kStateKey))};
  return seat->client.Commit(
      std::move(txn), Delivery::kAtLeastOnce, call,
      [seat, wanted = std::move(wanted),
       done = std::move(done)](const absl::StatusOr<TxnResult>& result) mutable {
        if (!result.ok()) return std::move(done)(result.status());
        if (result->succeeded) return std::move(done)(core::Nothing{});
        if (result->results[0].kvs.empty()) return std::move(done)(seat->Over());
        const absl::StatusOr<State> now = Decode<State>(seat->client, result->results[0].kvs[0]);
        if (!now.ok()) return std::move(done)(now.status());
        if (wanted(*now)) return std::move(done)(core::Nothing{});
        if (now->revision == seat->sealed.revision) return std::move(done)(seat->Over());
        std::move(done)(RoundOverError(
            seat->generation(),
            ChangeFor(seat->sealed, *now, seat->name, seat->incarnation, seat->joined).message));
      },
      "Update of");
}

core::Pending EndRound(const SeatPtr& seat, Txn txn, Cause::Kind kind, const CallOptions& call,
                       Acknowledge done) {
  if (seat->change) return Answer(seat->client.loop(), std::move(done), seat->Over());
  const auto ours = [seat, kind](const State& now) {
    return now.generation == seat->generation() + 1 && now.cause.kind == kind &&
           now.cause.token == seat->incarnation;
  };
  return Transit(seat, std::move(txn), ours, call, std::move(done));
}

Cause CauseBy(const Seat& seat, Cause::Kind kind, std::string detail) {
  return {.kind = kind, .peer = seat.name, .detail = std::move(detail), .token = seat.incarnation};
}

// Fails with `full` if the round is over, or if a release sealed it that put no keys to delete.
core::Pending CompleteOnFullStore(const SeatPtr& seat, const absl::Status& full,
                                  const CallOptions& call, Acknowledge done) {
  Txn txn = CompleteByDeleting(seat->sealed);
  txn.when.push_back(Condition::ModifiedAt(MemberKey(seat->name), seat->joined));
  return seat->client.Commit(
      std::move(txn), Delivery::kAtLeastOnce, call,
      [full, done = std::move(done)](const absl::StatusOr<TxnResult>& result) mutable {
        if (!result.ok()) return std::move(done)(result.status());
        if (!result->succeeded) return std::move(done)(full);
        std::move(done)(core::Nothing{});
      },
      "Update of");
}

core::Pending EndJob(const SeatPtr& seat, JobState state, std::string message,
                     const CallOptions& call, Acknowledge done) {
  core::Loop& loop = seat->client.loop();
  if (seat->change) {
    if (seat->change->job_state == state) return Answer(loop, std::move(done), core::Nothing{});
    return Answer(loop, std::move(done), seat->Over());
  }
  const Phase phase = state == JobState::kCompleted ? Phase::kCompleted : Phase::kFailed;
  Txn txn = End(seat->sealed, phase, CauseBy(*seat, Cause::Kind::kEnded, std::move(message)));
  const auto ended_so = [seat, state](const State& now) {
    return now.lineage == seat->sealed.lineage &&
           (now.run > seat->sealed.run || now.generation == seat->generation()) &&
           ChangeFor(seat->sealed, now, seat->name, seat->incarnation, seat->joined).job_state ==
               state;
  };
  // Retention counts from the end.
  return InSteps([&](core::Pending& step) {
    step = seat->client.Refresh(
        seat->sealed.lease, call,
        [&step, seat, phase, ended_so, budget = Budget(seat->client, call), txn = std::move(txn),
         done = std::move(done)](const absl::StatusOr<core::GrantedLease>& fresh) mutable {
          if (IsUnreachable(fresh.status())) return std::move(done)(fresh.status());
          step = Transit(seat, std::move(txn), ended_so, budget.Rest(),
                         [&step, seat, phase, budget,
                          done = std::move(done)](absl::StatusOr<core::Nothing> result) mutable {
                           if (phase != Phase::kCompleted || !IsStoreFull(result.status())) {
                             return std::move(done)(std::move(result));
                           }
                           step = CompleteOnFullStore(seat, result.status(), budget.Rest(),
                                                      std::move(done));
                         });
        });
  });
}

class ChangeWait {
 public:
  ChangeWait(SeatPtr seat, const CallOptions& call, Done<Change> done)
      : seat_(std::move(seat)), done_(std::move(done)) {
    if (seat_->change) {
      Finish(*seat_->change);
      return;
    }
    step_ = seat_->ended.Add([this] { Finish(*seat_->change); });
    interrupt_ = core::OnInterrupt(seat_->client.connection(), call, [this](absl::Status why) {
      Finish(core::WithContext(
          why, absl::StrCat("waiting for the end of generation ", seat_->generation())));
    });
  }

 private:
  void Finish(absl::StatusOr<Change> result) {
    interrupt_.Cancel();
    step_ = Answer(seat_->client.loop(), std::move(done_), std::move(result));
  }

  SeatPtr seat_;
  Done<Change> done_;
  core::Pending step_;
  core::Pending interrupt_;
};

// Marks a member as finished, completes the job if it is the last, and waits for the round's end.
class Finisher {
 public:
  Finisher(SeatPtr seat, const CallOptions& call, Done<Change> done)
      : seat_(std::move(seat)), budget_(seat_->client, call), done_(std::move(done)) {
    Mark(call);
  }

 private:
  void Mark(const CallOptions& call) {
    step_ = seat_->client.Commit(
        {.when = seat_->Fence(),
         .then = {Op::Put(FinishedKey(seat_->rank), "", seat_->sealed.lease),
                  CountKeys(kFinishedPrefix)}},
        Delivery::kAtLeastOnce, call,
        [this](const absl::StatusOr<TxnResult>& put) {
          if (IsStoreFull(put.status())) return MarkByDeleting(put.status());
          if (!put.ok() && !IsStoreReset(put.status())) return Tell(put.status());
          Wait();
          if (!put.ok() || !put->succeeded) return;
          seat_->finished = true;
          // The last one does not leave it to the chair, which may have finished and died.
          if (put->results[1].count >= seat_->size) CompleteIfAllMarked();
        },
        "Put");
  }

  // A count of the marks would take in keys that no member wrote.
  void CompleteIfAllMarked() {
    step_ = seat_->client.List(
        {.range = KeyRange::Prefix(kFinishedPrefix)}, budget_.Rest(),
        [this](const absl::StatusOr<ListResult>& marks) {
          if (!marks.ok()) return;  // The chair sees to it, or the wait tells.
          const auto is_mark = [&](const KeyValue& kv) { return IsFinishedMark(kv, seat_->size); };
          if (std::count_if(marks->kvs.begin(), marks->kvs.end(), is_mark) >= seat_->size)
            Complete();
        });
  }

  // A death deletes a node's record and its working key together, so a record without that key says
  // that the node has finished.
  void MarkByDeleting(const absl::Status& full) {
    Wait();
    step_ = seat_->client.Commit(
        {.when = seat_->Fence(),
         .then = {Op::Delete(KeyRange::Key(WorkingKey(seat_->name))), CountKeys(kMembersPrefix),
                  CountKeys(kWorkingPrefix), CountKeys(kFinishedPrefix), CountKeys(kChairKey)}},
        Delivery::kAtLeastOnce, budget_.Rest(),
        [this, full](const absl::StatusOr<TxnResult>& result) {
          if (!result.ok() || !result->succeeded) return MarkLater();
          seat_->finished = true;
          const std::vector<OpResult>& counts = result->results;
          const auto finished_at_most = counts[1].count - counts[2].count + counts[3].count;
          // A chair gives up when it cannot record that a member was lost.
          if (finished_at_most >= seat_->size || counts[4].count == 0) return CheckMembers(full);
          MarkLater();
        },
        "Delete");
  }

  void CheckMembers(const absl::Status& full) {
    step_ = seat_->client.Commit(
        {.when = {Condition::ModifiedAt(kStateKey, seat_->sealed.revision),
                  Condition::Present(kRoundUnfinishedKey)},
         .then = {Op::Read(KeyRange::Prefix(kFloorPrefix)),
                  Op::Read(KeyRange::Prefix(kWorkingPrefix))},
         .otherwise = {CountKeys(kRoundSealedKey)}},
        Delivery::kAtLeastOnce, budget_.Rest(),
        [this, full](const absl::StatusOr<TxnResult>& found) {
          if (!found.ok()) return MarkLater();
          // Without either key, an older release sealed the round. Else the round is over.
          if (!found->succeeded) return found->results[0].count == 0 ? Tell(full) : MarkLater();
          Floor floor;
          for (const KeyValue& kv : found->results[0].kvs)
            floor.Put(seat_->client, kv, std::nullopt);
          Judge(floor, found->results[1].kvs, full);
        },
        "Read");
  }

  void Judge(const Floor& floor, const std::vector<KeyValue>& working_keys,
             const absl::Status& full) {
    std::set<std::string> working;
    for (const KeyValue& kv : working_keys) working.insert(kv.key);
    std::map<Revision, const Member*> records;
    for (const auto& [name, member] : floor.members) records[member.revision] = &member;
    bool all_finished = true;
    const RevisionList& seats = seat_->sealed.seats;
    for (int rank = 0; rank < seats.size(); ++rank) {
      if (floor.finished.contains(rank)) continue;
      const auto record = records.find(seats.at(rank));
      if (record == records.end()) {
        return Tell(core::WithContext(
            full, absl::StrCat("the node of rank ", rank,
                               " is gone, and a full store cannot restart the job")));
      }
      const Member& member = *record->second;
      all_finished &= member.record.has_working_key && !working.contains(WorkingKey(member.name));
    }
    all_finished&& seats.size() == seat_->size ? Complete() : MarkLater();
  }

  // If the store gets room, the others finish by their marks, and look for this node's.
  void MarkLater() {
    step_ = seat_->client.loop().After(kFullStorePause, [this] { Mark(budget_.Rest()); });
  }

  void Complete() {
    step_ = EndJob(seat_, JobState::kCompleted, "", budget_.Rest(),
                   [](const absl::StatusOr<core::Nothing>& /*the wait tells*/) {});
  }

  void Wait() {
    if (wait_) return;
    wait_ = WaitForChange(seat_, budget_.Rest(),
                          [this](absl::StatusOr<Change> change) { Tell(std::move(change)); });
  }

  void Tell(absl::StatusOr<Change> result) {
    step_.Cancel();
    wait_.Cancel();
    std::exchange(done_, nullptr)(std::move(result));
  }

  SeatPtr seat_;
  Budget budget_;
  Done<Change> done_;
  core::Pending step_;
  core::Pending wait_;
};

}  // namespace

core::Pending WaitForChange(const SeatPtr& seat, const CallOptions& call, Done<Change> done) {
  return Owning(std::make_unique<ChangeWait>(seat, call, std::move(done)));
}

core::Pending GetPeers(const SeatPtr& seat, const CallOptions& call, Done<std::vector<Peer>> done) {
  return seat->client.Get(
      RosterKey(seat->generation()), call,
      [seat, done = std::move(done)](const absl::StatusOr<GetResult>& got) mutable {
        if (!got.ok()) return std::move(done)(got.status());
        if (got->kv && got->kv->mod_revision > seat->sealed.revision && !seat->change) {
          return std::move(done)(Damaged(seat->client, got->kv->key, "it was overwritten"));
        }
        if (!got->kv || got->kv->mod_revision != seat->sealed.revision || seat->void_keys()) {
          return std::move(done)(seat->Over());
        }
        absl::StatusOr<Roster> roster = Decode<Roster>(seat->client, *got->kv);
        if (!roster.ok()) return std::move(done)(roster.status());
        std::move(done)(std::move(roster->peers));
      });
}

core::Pending RequestRestart(const SeatPtr& seat, std::string reason, const CallOptions& call,
                             Acknowledge done) {
  constexpr auto kKind = Cause::Kind::kRestart;
  return EndRound(seat, Reopen(seat->sealed, CauseBy(*seat, kKind, std::move(reason))), kKind, call,
                  std::move(done));
}

core::Pending ReportFailure(const SeatPtr& seat, WorkerFailure failure, int max_restarts,
                            const CallOptions& call, Acknowledge done) {
  constexpr auto kKind = Cause::Kind::kWorkerFailed;
  if (failure.node.empty()) failure.node = seat->name;
  failure.generation = seat->generation();
  Cause cause = CauseBy(*seat, kKind, ToString(failure));
  return EndRound(seat, ReopenForFailure(seat->sealed, failure, std::move(cause), max_restarts),
                  kKind, call, std::move(done));
}

core::Pending SetStatus(const SeatPtr& seat, JobState state, std::string message,
                        const CallOptions& call, Acknowledge done) {
  if (state == JobState::kRunning) {
    // A repeated put could undo a later one, so this is sent as the application's own writes are.
    return PutFenced(seat, std::string(kNoteKey), Encode(Note{std::move(message)}), std::nullopt,
                     call, std::move(done));
  }
  if (state != JobState::kPending) {
    return EndJob(seat, state, std::move(message), call, std::move(done));
  }
  return Answer(seat->client.loop(), std::move(done),
                absl::InvalidArgumentError("a job cannot be set to pending: request a restart"));
}

core::Pending Finish(const SeatPtr& seat, const CallOptions& call, Done<Change> done) {
  if (seat->change) return WaitForChange(seat, call, std::move(done));
  // This is a wait, so without a timeout it has no limit.
  CallOptions wait = call;
  wait.timeout = call.timeout.value_or(kForever);
  if (call.retry.value_or(seat->client.policy()).max_attempts == 0) {
    wait.retry = seat->client.Persistent(call).policy();
  }
  return Owning(std::make_unique<Finisher>(seat, wait, std::move(done)));
}

core::Pending PutFenced(const SeatPtr& seat, const std::string& key, std::string_view value,
                        std::optional<Delivery> delivery, const CallOptions& call,
                        Acknowledge done) {
  if (seat->change) return Answer(seat->client.loop(), std::move(done), seat->Over());
  return seat->client.Commit(
      {.when = seat->Fence(), .then = {Op::Put(key, value, seat->sealed.lease)}}, delivery, call,
      [seat, done = std::move(done)](const absl::StatusOr<TxnResult>& result) mutable {
        if (!result.ok()) return std::move(done)(result.status());
        if (!result->succeeded) return std::move(done)(seat->Over());
        std::move(done)(core::Nothing{});
      },
      "Put");
}

}  // namespace muster::rendezvous
