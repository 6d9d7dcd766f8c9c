#include "rendezvous/transitions.h"

#include <chrono>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "rendezvous/errors.h"
#include "rendezvous/layout.h"
#include "rendezvous/names.h"
#include "store/keys.h"

namespace muster::rendezvous {
namespace {

using Kind = Cause::Kind;

// Keeps a seal far below the limit on a transaction's steps. Later seals drop the rest.
constexpr int kMaxGapsDropped = 16;
// For nodes that are slow to ask how their run ended.
constexpr int kEndedRunsKept = 8;

const char* EventKind(const State& state) {
  if (state.phase == Phase::kSealed) return "round";
  if (state.ended()) return state.phase == Phase::kCompleted ? "completed" : "failed";
  switch (state.cause.kind) {
    case Kind::kPeerLost:
      return "peer_lost";
    case Kind::kPeerLeft:
      return "peer_left";
    case Kind::kPeerReplaced:
      return "peer_replaced";
    case Kind::kPeerWaiting:
      return "peer_waiting";
    case Kind::kRestart:
      return "restart";
    case Kind::kWorkerFailed:
      return "worker_failed";
    case Kind::kStoreReset:
      return "store_reset";
    default:
      return "opened";
  }
}

std::string DescribeRound(const State& from, const State& to) {
  std::string text = absl::StrCat(to.seats.size(), to.seats.size() == 1 ? " node" : " nodes");
  if (to.restarts > from.restarts) {
    absl::StrAppend(&text, "; restart ", to.restarts, " of ", to.max_restarts);
  } else if (from.cause.kind == Kind::kWorkerFailed) {
    text += "; no restart is spent, as not every member came back";
  }
  return text;
}

Txn Transition(const State& from, State to) {
  const bool sealed = to.phase == Phase::kSealed;
  // An event belongs to the round that it ends.
  const bool ends_round = from.phase == Phase::kSealed;
  const LogEntry entry{.sequence = from.events,
                       .event = {.time = std::chrono::system_clock::now(),
                                 .generation = ends_round ? from.generation : to.generation,
                                 .kind = EventKind(to),
                                 .peer = sealed ? "" : to.cause.peer,
                                 .message = sealed ? DescribeRound(from, to) : Describe(to)}};
  to.events = from.events + 1;
  if (!sealed) to.seats = {};
  return {.when = {Condition::ModifiedAt(kStateKey, from.revision)},
          .then = {Op::Put(kStateKey, Encode(to), to.lease),
                   Op::Put(LogKey(entry.sequence), Encode(entry), to.lease),
                   Op::Delete(KeyRange::Key(kNoteKey))}};
}

std::string WithReason(std::string sentence, const std::string& reason) {
  return reason.empty() ? sentence : absl::StrCat(sentence, ": ", core::Quote(reason));
}

}  // namespace

Op TakeChair(const std::string& name, LeaseId lease) {
  return Op::Put(kChairKey, Encode(Note{name}), lease);
}

Txn Open(const State& from, State to) {
  const std::int64_t oldest_kept = to.run - kEndedRunsKept;
  Txn txn = Transition(from, std::move(to));
  txn.then.push_back(Op::Delete(KeyRange::Prefix(kFinishedPrefix)));
  if (from.revision == 0) {
    txn.then.push_back(Op::Delete(KeyRange::Prefix(kRunsPrefix)));
  } else if (from.ended() && oldest_kept > 1) {
    txn.then.push_back(Op::Delete(KeyRange::Between(RunPrefix(0), RunPrefix(oldest_kept))));
  }
  return txn;
}

Txn Seal(const State& from, State to, std::string roster, const std::set<std::int64_t>& held) {
  const std::int64_t generation = to.generation;
  Op put = Op::Put(RosterKey(generation), "", to.lease);
  put.value = std::move(roster);
  // A failure that cost nothing was a lost node's doing, and one of another job is not this one's.
  const bool other_job = to.settings != from.settings;
  const bool none_counts = to.restarts == 0;
  const LeaseId lease = to.lease;

  Txn txn = Transition(from, std::move(to));
  txn.then.push_back(std::move(put));
  txn.then.push_back(Op::Put(kRoundSealedKey, "", lease));
  txn.then.push_back(Op::Put(kRoundUnfinishedKey, "", lease));
  txn.then.push_back(Op::Delete(KeyRange::Key(kTicketKey)));
  txn.then.push_back(Op::Delete(KeyRange::Prefix(kFinishedPrefix)));
  if (none_counts) txn.then.push_back(Op::Delete(KeyRange::Key(FirstFailureKey(from.run))));
  if (other_job) txn.then.push_back(Op::Delete(KeyRange::Key(LastFailureKey(from.run))));

  int gaps = 0;
  std::int64_t first = 0;
  const auto drop_up_to = [&](std::int64_t limit) {
    if (first < limit && ++gaps <= kMaxGapsDropped) {
      txn.then.push_back(Op::Delete(KeyRange::Between(RosterKey(first), RosterKey(limit))));
      txn.then.push_back(Op::Delete(KeyRange::Between(DataPrefix(first), DataPrefix(limit))));
    }
    first = limit + 1;
  };
  for (const std::int64_t kept : held) {
    if (kept < generation) drop_up_to(kept);
  }
  drop_up_to(generation);
  return txn;
}

Txn OpenAndSeal(Txn opening, Txn seal) {
  seal.when = std::move(opening.when);
  for (Op& op : opening.then) {
    if (op.range.first() != kStateKey) seal.then.push_back(std::move(op));
  }
  return seal;
}

// Who had finished stays on record until the next seal, as the roster does.
Txn Reopen(const State& from, Cause cause) {
  State to = from;
  to.phase = Phase::kOpen;
  to.generation = from.generation + 1;
  to.cause = std::move(cause);
  return Transition(from, std::move(to));
}

Txn ReopenForFailure(State from, const WorkerFailure& failure, Cause cause, int max_restarts) {
  from.max_restarts = max_restarts;
  Txn txn = Reopen(from, std::move(cause));
  const std::string record = Encode(failure);
  txn.then.push_back(Op::Put(LastFailureKey(from.run), record, from.lease));
  if (from.restarts == 0)
    txn.then.push_back(Op::Put(FirstFailureKey(from.run), record, from.lease));
  return txn;
}

Txn End(const State& from, Phase phase, Cause cause) {
  State to = from;
  to.phase = phase;
  to.cause = std::move(cause);
  Txn txn = Transition(from, std::move(to));
  // The next run overwrites the state, so a copy stays.
  txn.then.push_back(Op::Put(RunEndKey(from.run), txn.then.front().value, from.lease));
  // The next run gets a chair from its own nodes, with their options.
  txn.then.push_back(Op::Delete(KeyRange::Key(kChairKey)));
  // The end shuts out the nodes that these marks did, and names may be new in every run.
  txn.then.push_back(Op::Delete(KeyRange::Prefix(TakenKey(""))));
  return txn;
}

Txn CompleteByDeleting(const State& sealed) {
  return {.when = {Condition::ModifiedAt(kStateKey, sealed.revision),
                   Condition::ModifiedAt(kRoundSealedKey, sealed.revision)},
          .then = {Op::Delete(KeyRange::Key(kRoundUnfinishedKey)),
                   // Every node sees the chair go, and finds out the rest as it tries to take it.
                   Op::Delete(KeyRange::Key(kChairKey))}};
}

std::string Describe(const State& state) {
  const Cause& cause = state.cause;
  const std::string peer = Show(cause.peer);
  if (state.ended()) {
    return WithReason(state.phase == Phase::kCompleted ? "the job completed" : "the job failed",
                      cause.detail);
  }
  // Only a restart's detail is a user's text; the others were made from escaped names.
  switch (cause.kind) {
    case Kind::kPeerLost:
      return "lost " + (cause.detail.empty() ? peer : cause.detail);
    case Kind::kPeerLeft:
      return peer + " left";
    case Kind::kPeerReplaced:
      return peer + " started again";
    case Kind::kPeerWaiting:
      return "making room for " + (cause.detail.empty() ? peer : cause.detail);
    case Kind::kRestart:
      return WithReason((cause.peer.empty() ? "an operator" : peer) + " asked for a restart",
                        cause.detail);
    case Kind::kWorkerFailed:
      return cause.detail.empty() ? "a worker on " + peer + " failed" : cause.detail;
    case Kind::kStoreReset:
      return "the store had lost later generations";
    default:
      return absl::StrCat("run ", state.run, " opened");
  }
}

Change ChangeFor(const State& sealed, const State& now, const std::string& name,
                 Incarnation incarnation, Revision joined) {
  using Reason = Change::Reason;
  if (now.run > sealed.run) {
    // The end itself fell into a gap in the watch.
    const bool completed = now.run == sealed.run + 1 && now.last_run_completed;
    return {.reason = Reason::kJobEnded,
            .message = "the job ended, and another run has begun",
            .job_state = completed ? JobState::kCompleted : JobState::kFailed};
  }
  Change change{.peer = now.cause.peer, .message = Describe(now)};
  if (now.ended()) {
    change.reason = Reason::kJobEnded;
    change.job_state = now.phase == Phase::kCompleted ? JobState::kCompleted : JobState::kFailed;
    return change;
  }
  switch (now.cause.kind) {
    case Kind::kPeerLost:
      if (now.cause.lost.Find(joined)) change.peer = name;
      change.reason = change.peer == name ? Reason::kLeaseLost : Reason::kPeerLost;
      break;
    case Kind::kPeerLeft:
      change.reason = Reason::kPeerLeft;
      break;
    case Kind::kPeerReplaced:
      change.reason = Reason::kPeerReplaced;
      if (now.cause.token != incarnation) break;
      change.reason = Reason::kSuperseded;
      change.message = core::MessageOf(SupersededError(name));
      break;
    case Kind::kPeerWaiting:
      change.reason = Reason::kPeerWaiting;
      break;
    case Kind::kRestart:
      change.reason = Reason::kRestartRequested;
      break;
    case Kind::kWorkerFailed:
      change.reason = Reason::kWorkerFailed;
      break;
    default:
      change.reason = Reason::kStoreReset;
  }
  return change;
}

}  // namespace muster::rendezvous
