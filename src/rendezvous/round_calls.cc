#include "rendezvous/round_calls.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/await.h"
#include "core/retry.h"
#include "core/status.h"
#include "rendezvous/steps.h"
#include "rendezvous/transitions.h"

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
        [&step, seat, ended_so, budget = Budget(seat->client, call), txn = std::move(txn),
         done = std::move(done)](const absl::StatusOr<core::GrantedLease>& fresh) mutable {
          if (IsUnreachable(fresh.status())) return std::move(done)(fresh.status());
          step = Transit(seat, std::move(txn), ended_so, budget.Rest(), std::move(done));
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

// A count of the marks would take in keys that no member wrote.
void CompleteIfAllFinished(const SeatPtr& seat, const Budget& budget, core::Pending& step) {
  step = seat->client.List(
      {.range = KeyRange::Prefix(kFinishedPrefix)}, budget.Rest(),
      [&step, seat, budget](const absl::StatusOr<ListResult>& marks) {
        if (!marks.ok()) return;  // The chair sees to it, or the wait tells.
        const auto is_mark = [&](const KeyValue& kv) { return IsFinishedMark(kv, seat->size); };
        if (std::count_if(marks->kvs.begin(), marks->kvs.end(), is_mark) < seat->size) return;
        step = EndJob(seat, JobState::kCompleted, "", budget.Rest(),
                      [](const absl::StatusOr<core::Nothing>& /*the wait tells*/) {});
      });
}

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
  wait.retry = core::Unhurried(call.retry.value_or(seat->client.policy()));
  const Budget budget(seat->client, wait);
  return InSteps([&](core::Pending& step) {
    step = seat->client.Commit(
        {.when = seat->Fence(),
         .then = {Op::Put(FinishedKey(seat->rank), "", seat->sealed.lease),
                  CountKeys(kFinishedPrefix)}},
        Delivery::kAtLeastOnce, wait,
        [&step, seat, budget,
         done = std::move(done)](const absl::StatusOr<TxnResult>& put) mutable {
          if (!put.ok() && !IsStoreReset(put.status())) return std::move(done)(put.status());
          const bool marked = put.ok() && put->succeeded;
          seat->finished |= marked;
          auto both = std::make_unique<std::pair<core::Pending, core::Pending>>();
          // The last one does not leave it to the chair, which may have finished and died.
          if (marked && put->results[1].count >= seat->size) {
            CompleteIfAllFinished(seat, budget, both->first);
          }
          both->second = WaitForChange(seat, budget.Rest(), std::move(done));
          step = Owning(std::move(both));
        },
        "Put");
  });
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
