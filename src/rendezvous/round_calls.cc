#include "rendezvous/round_calls.h"

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/format/limits.h"
#include "rendezvous/protocol/job_view.h"
#include "rendezvous/requests.h"
#include "rendezvous/steps.h"
#include "store/await.h"

namespace muster::rendezvous {
namespace {

using Acknowledgement = absl::StatusOr<core::Nothing>;

Txn Transition(const RoundContext& round, Txn txn) {
  txn.otherwise = {ReadState()};
  return round.Fenced(std::move(txn));
}

// For a Transition. If the fence stops it, `wanted` says whether the state is nonetheless what was
// asked for: an earlier attempt's reply may have been lost.
template <class Wanted>
Done<TxnResult> Acknowledging(const RoundPtr& round, Acknowledge done, Wanted wanted) {
  return Mapping<TxnResult>(std::move(done), [=](const TxnResult& result) -> Acknowledgement {
    if (result.succeeded) return core::Nothing{};
    const absl::StatusOr<State> now = StateIn(round->client.view(), result.results[0]);
    if (!now.ok()) return now.status();
    if (now->revision == 0) return round->Over();
    if (wanted(*now)) return core::Nothing{};
    if (now->revision == round->sealed.revision && !now->ended()) return round->Over();
    return RoundOverError(round->generation(), round->ChangeTo(*now).message);
  });
}

core::Pending EndRound(const RoundPtr& round, Txn txn, Cause::Kind kind, const CallOptions& call,
                       Acknowledge done) {
  if (round->change) return Answer(round->client.loop(), std::move(done), round->Over());
  return Send(round->client, Transition(*round, std::move(txn)), call,
              Acknowledging(round, std::move(done), [round, kind](const State& now) {
                return now.generation == round->generation() + 1 && now.cause.kind == kind &&
                       now.cause.token == round->incarnation;
              }));
}

Done<TxnResult> EitherWay(Acknowledge done) {
  return Mapping<TxnResult>(std::move(done), [](const TxnResult&) { return core::Nothing{}; });
}

Cause CauseBy(const Membership& member, Cause::Kind kind, std::string detail) {
  return {kind, member.name, std::move(detail), member.incarnation};
}

class ChangeWait {
 public:
  ChangeWait(RoundPtr round, bool finishing, const CallOptions& call, Done<Change> done)
      : round_(std::move(round)), done_(std::move(done)) {
    if (round_->change) {
      Tell(*round_->change);
      return;
    }
    step_ = round_->ended.Add([this] { Tell(*round_->change); });
    if (finishing) failure_ = round_->finish_failed.Add([this](const auto& why) { Tell(why); });
    interrupt_ = core::OnInterrupt(round_->client.connection(), call, [this](absl::Status why) {
      Tell(core::WithContext(
          why, absl::StrCat("waiting for the end of generation ", round_->generation())));
    });
  }

 private:
  void Tell(absl::StatusOr<Change> result) {
    interrupt_.Cancel();
    failure_.Cancel();
    step_ = Answer(round_->client.loop(), std::move(done_), std::move(result));
  }

  RoundPtr round_;
  Done<Change> done_;
  core::Pending step_, failure_, interrupt_;
};

}  // namespace

core::Pending WaitForChange(const RoundPtr& round, const CallOptions& call, Done<Change> done) {
  return Owning(std::make_unique<ChangeWait>(round, false, call, std::move(done)));
}

core::Pending WaitAfterFinish(const RoundPtr& round, const CallOptions& call, Done<Change> done) {
  return Owning(std::make_unique<ChangeWait>(round, true, call, std::move(done)));
}

core::Pending GetPeers(const RoundPtr& round, const CallOptions& call,
                       Done<std::vector<Peer>> done) {
  const auto peers = [round](StoredRoster stored) -> absl::StatusOr<std::vector<Peer>> {
    const Revision written = stored.kv ? stored.kv->mod_revision : 0;
    if (written > round->sealed.revision && !round->change) {
      return Damaged(round->client.view(), stored.kv->key, "it was overwritten");
    }
    if (!stored.kv || written != round->sealed.revision || round->void_keys()) return round->Over();
    if (!stored.roster.ok()) return stored.roster.status();
    return std::move(stored.roster->peers);
  };
  return ReadRoster(round->client, round->generation(), call,
                    Mapping<StoredRoster>(std::move(done), peers));
}

core::Pending RequestRestart(const RoundPtr& round, std::string reason, const CallOptions& call,
                             Acknowledge done) {
  const Cause cause = CauseBy(*round, Cause::Kind::kRestart, std::move(reason));
  return EndRound(round, Reopen(round->sealed, cause, round->client.loop().WallNow()), cause.kind,
                  call, std::move(done));
}

core::Pending ReportFailure(const RoundPtr& round, const WorkerFailure& failure, int max_restarts,
                            const CallOptions& call, Acknowledge done) {
  const Cause cause = CauseBy(*round, Cause::Kind::kWorkerFailed, ToString(failure));
  const WallTime time = round->client.loop().WallNow();
  return EndRound(round, ReopenForFailure(round->sealed, failure, cause, max_restarts, time),
                  cause.kind, call, std::move(done));
}

core::Pending GiveNotice(const RoundPtr& round, int signal, LeaseId own, const CallOptions& call,
                         Acknowledge done) {
  core::Loop& loop = round->client.loop();
  if (signal < 1 || signal > kMaxSignal) {
    return Answer(loop, std::move(done),
                  absl::InvalidArgumentError(absl::StrCat(signal, " is no signal")));
  }
  if (own == LeaseId::kNone) return Answer(loop, std::move(done), round->Over());
  Cause cause = CauseBy(*round, Cause::Kind::kPeerLeft, "");
  cause.signal = signal;
  cause.rank = round->rank;
  Txn txn = round->Fenced(Reopen(round->sealed, cause, loop.WallNow()));
  txn.otherwise = {Op::Put(SavingKey(round->name), "", own)};
  txn.then.push_back(txn.otherwise[0]);
  return Send(round->client, std::move(txn), call, EitherWay(std::move(done)));
}

core::Pending SaveStacks(const RoundPtr& round, const std::vector<StackGroup>& stacks,
                         const CallOptions& call, Acknowledge done) {
  // Without the job's lease the key would stay for good.
  if (round->sealed.lease == LeaseId::kNone) {
    return Answer(round->client.loop(), std::move(done), round->Over());
  }
  const std::string key = absl::StrCat(StacksPrefix(round->generation()), round->rank);
  return Send(round->client,
              Txn{.then = {Op::Put(key, Encode(Stacks{GroupStacks(stacks)}), round->sealed.lease)}},
              call, EitherWay(std::move(done)));
}

// A node that loses the race has most likely lost it to one that reports the same outage.
core::Pending RecordPause(const RoundPtr& round, Duration span, const CallOptions& call,
                          Acknowledge done) {
  const WallTime now = round->client.loop().WallNow();
  return InSteps([&](core::Pending& step) {
    step = round->client.Get(
        std::string(kPausesKey), call,
        [&step, round, span, now, budget = Budget(round->client, call),
         done = std::move(done)](const absl::StatusOr<GetResult>& got) mutable {
          if (!got.ok()) return std::move(done)(got.status());
          const KeyValue kv = got->kv.value_or(KeyValue());
          Pauses pauses = Decode<Pauses>({}, kv).value_or(Pauses());
          std::vector<TimeSpan>& latest = pauses.latest;
          const WallTime began = now - span;
          if (latest.empty() || latest.back().ended < began) latest.push_back({began, began});
          const auto added = std::chrono::floor<Duration>(now - latest.back().ended);
          if (added < span / 10) return std::move(done)(core::Nothing{});
          pauses.total += added;
          latest.back().ended = now;
          if (latest.size() > kPausesKept) latest.erase(latest.begin());
          step = Send(
              round->client,
              round->Fenced({.when = {Condition::ModifiedAt(kPausesKey, kv.mod_revision)},
                             .then = {Op::Put(kPausesKey, Encode(pauses), round->sealed.lease)}}),
              budget.Rest(), EitherWay(std::move(done)));
        });
  });
}

core::Pending SetStatus(const RoundPtr& round, JobState state, std::string message,
                        const CallOptions& call, Acknowledge done) {
  core::Loop& loop = round->client.loop();
  if (state == JobState::kRunning) {
    return PutFenced(round, std::string(kNoteKey), Encode(Note{message}), call, std::move(done));
  }
  if (state != JobState::kCompleted && state != JobState::kFailed) {
    return Answer(loop, std::move(done),
                  absl::InvalidArgumentError("a job cannot be set to " +
                                             std::string(ToString(state)) + ": request a restart"));
  }
  if (round->change) {
    const bool ended_so = round->change->job_state == state;
    return Answer(loop, std::move(done),
                  ended_so ? Acknowledgement(core::Nothing{}) : round->Over());
  }
  Ending ending =
      End(round->sealed, state == JobState::kFailed ? Phase::kFailed : Phase::kCompleted,
          CauseBy(*round, Cause::Kind::kEnded, std::move(message)), loop.WallNow());
  ending.txn = Transition(*round, std::move(ending.txn));
  return Send(round->client, std::move(ending), call,
              Acknowledging(round, std::move(done), [round, state](const State& now) {
                return now.lineage == round->sealed.lineage &&
                       (now.run > round->sealed.run || now.generation == round->generation()) &&
                       round->ChangeTo(now).job_state == state;
              }));
}

// A repeated put could undo a later one, so this is sent as the application's own writes are.
core::Pending PutFenced(const RoundPtr& round, const std::string& key, std::string_view value,
                        const CallOptions& call, Acknowledge done) {
  if (round->change) return Answer(round->client.loop(), std::move(done), round->Over());
  return round->client.Commit(
      round->Fenced({.then = {Op::Put(key, value, round->sealed.lease)}}), std::nullopt, call,
      Mapping<TxnResult>(std::move(done),
                         [round](const TxnResult& result) {
                           return result.succeeded ? Acknowledgement(core::Nothing{})
                                                   : round->Over();
                         }),
      "Put");
}

}  // namespace muster::rendezvous
