#include "rendezvous/protocol/transitions.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/format/limits.h"
#include "rendezvous/format/names.h"
#include "rendezvous/protocol/time_account.h"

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
    case Kind::kDrain:
      return "drained";
    default:
      return "opened";
  }
}

std::string DescribeRound(const State& from, const State& to) {
  std::string text = absl::StrCat(to.members.size(), to.members.size() == 1 ? " node" : " nodes");
  if (from.history.charged && to.restarts > 0) {
    absl::StrAppend(&text, "; restart ", to.restarts, " of ", to.max_restarts);
  } else if (from.cause.kind == Kind::kWorkerFailed) {
    text += "; no restart is spent, as a node was at fault";
  }
  return text;
}

// As far as it is known when a round ends. A failure's is left to the coordinator.
RestartCause CauseOfEnd(const State& to, std::int64_t generation) {
  const Cause& cause = to.cause;
  RestartCause found{.generation = generation, .message = Describe(to)};
  if (cause.kind == Kind::kWorkerFailed)
    found.message = "the first report is that " + found.message;
  if (cause.rank < 0) return found;
  return {cause.kind == Kind::kDrain ? RestartCause::Kind::kDrain : RestartCause::Kind::kNodeLost,
          cause.peer, cause.rank, generation, found.message};
}

History HistoryOf(const State& from, const State& to, WallTime time) {
  if (from.revision == 0 || from.ended()) return {.changed_at = time};
  History history = Accrue(from, time);
  if (to.phase == Phase::kSealed) {
    history.started_at = time;
    history.nodes = to.members.size();
    history.charged = false;
  } else if (from.phase == Phase::kSealed && to.phase != Phase::kCompleted) {
    history.cause = CauseOfEnd(to, from.generation);
  }
  return history;
}

Txn Transition(const State& from, State to, WallTime time) {
  to.history = HistoryOf(from, to, time);
  const bool sealed = to.phase == Phase::kSealed;
  // An event belongs to the round that it ends.
  const bool ends_round = from.phase == Phase::kSealed;
  const LogEntry entry{.sequence = from.events,
                       .event = {.time = time,
                                 .generation = ends_round ? from.generation : to.generation,
                                 .kind = EventKind(to),
                                 .peer = sealed ? "" : to.cause.peer,
                                 .message = sealed ? DescribeRound(from, to) : Describe(to)}};
  to.events = from.events + 1;
  if (!sealed) to.members = {};
  to.has_unfinished_key = sealed;
  Txn txn{.when = {Condition::ModifiedAt(kStateKey, from.revision)},
          .then = {Op::Put(kStateKey, Encode(to), to.lease),
                   Op::Put(LogKey(entry.sequence), Encode(entry), to.lease),
                   Op::Delete(KeyRange::Key(kNoteKey))}};
  if (ends_round && from.has_unfinished_key) txn.when.push_back(Condition::Present(kUnfinishedKey));
  if (ends_round) txn.then.push_back(PutPastRound(to.history, from.generation, {}, to.lease));
  return txn;
}

std::string WithReason(std::string sentence, const std::string& reason) {
  return reason.empty() ? sentence : absl::StrCat(sentence, ": ", core::Quote(reason));
}

}  // namespace

Txn Open(const State& from, State to, WallTime time) {
  const std::int64_t oldest_kept = to.run - kEndedRunsKept;
  Txn txn = Transition(from, std::move(to), time);
  txn.then.push_back(Op::Delete(KeyRange::Prefix(kFinishedPrefix)));
  if (from.ended()) {
    txn.then.push_back(Op::Delete(KeyRange::Prefix(kAsidePrefix)));
    txn.then.push_back(Op::Delete(KeyRange::Key(kPausesKey)));
  }
  if (from.revision == 0) {
    txn.then.push_back(Op::Delete(KeyRange::Prefix(kRunsPrefix)));
  } else if (from.ended() && oldest_kept > 1) {
    txn.then.push_back(Op::Delete(KeyRange::Between(RunPrefix(0), RunPrefix(oldest_kept))));
  }
  return txn;
}

Txn Seal(const State& from, State to, const std::set<std::int64_t>& held, WallTime time) {
  const std::int64_t generation = to.generation;
  const Op unfinished = Op::Put(kUnfinishedKey, "", to.lease);
  const bool none_counts =
      to.restarts == 0;  // A failure that cost nothing was a lost node's doing.

  Txn txn = Transition(from, std::move(to), time);
  txn.then.insert(txn.then.end(), {unfinished, Op::Delete(KeyRange::Key(kTicketKey)),
                                   Op::Delete(KeyRange::Key(kProgressKey)),
                                   Op::Delete(KeyRange::Prefix(kFinishedPrefix))});
  if (none_counts) txn.then.push_back(Op::Delete(KeyRange::Key(FirstFailureKey(from.run))));
  if (generation > kStacksKept + 1) {
    const std::int64_t oldest = std::max<std::int64_t>(generation - kPastRoundsKept, 1);
    txn.then.push_back(Op::Delete(KeyRange::Between(PastRoundKey(0), PastRoundKey(oldest))));
    txn.then.push_back(
        Op::Delete(KeyRange::Between(StacksPrefix(0), StacksPrefix(generation - kStacksKept))));
  }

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

// Who had finished stays on record until the next seal, as the roster does.
Txn Reopen(const State& from, Cause cause, WallTime time) {
  State to = from;
  to.phase = Phase::kOpen;
  to.generation = from.generation + 1;
  to.cause = std::move(cause);
  return Transition(from, std::move(to), time);
}

Txn ReopenForFailure(State from, const WorkerFailure& failure, Cause cause, int max_restarts,
                     WallTime time) {
  from.max_restarts = max_restarts;
  Txn txn = Reopen(from, std::move(cause), time);
  const std::string record = Encode(failure);
  txn.then.push_back(Op::Put(LastFailureKey(from.run), record, from.lease));
  if (from.restarts == 0)
    txn.then.push_back(Op::Put(FirstFailureKey(from.run), record, from.lease));
  return txn;
}

Txn Settle(const State& from, State to, JobEvent news) {
  Txn txn{.when = {Condition::ModifiedAt(kStateKey, from.revision)}};
  if (!news.kind.empty()) {
    const LogEntry entry{to.events++, std::move(news)};
    txn.then.push_back(Op::Put(LogKey(entry.sequence), Encode(entry), to.lease));
  }
  txn.then.insert(txn.then.begin(), Op::Put(kStateKey, Encode(to), to.lease));
  return txn;
}

Op PutPastRound(const History& history, std::int64_t generation,
                const std::optional<WorkerFailure>& failure, LeaseId lease) {
  PastRound round{generation, history.nodes, history.started_at, history.changed_at, {}, failure};
  if (history.cause && history.cause->generation == generation) round.cause = history.cause;
  return Op::Put(PastRoundKey(generation), Encode(round), lease);
}

Ending End(const State& from, Phase phase, Cause cause, WallTime time) {
  State to = from;
  to.phase = phase;
  to.cause = std::move(cause);
  Ending ending{.lease = from.lease, .txn = Transition(from, std::move(to), time)};
  std::vector<Op>& steps = ending.txn.then;
  // The next run overwrites the state, so a copy stays.
  steps.push_back(Op::Put(RunEndKey(from.run), steps.front().value, from.lease));
  // The next run gets a coordinator from its own nodes, with their options, and names may be new.
  const std::vector<Op> deletes = {Op::Delete(KeyRange::Key(kCoordinatorKey)),
                                   Op::Delete(KeyRange::Prefix(TakenKey(""))),
                                   Op::Delete(KeyRange::Key(kUnfinishedKey))};
  steps.insert(steps.end(), deletes.begin(), deletes.end());
  if (phase == Phase::kCompleted && from.has_unfinished_key) ending.if_full = deletes;
  return ending;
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
      return cause.signal == 0 ? peer + " left"
                               : absl::StrCat(peer, " is leaving, after signal ", cause.signal);
    case Kind::kDrain:
      return peer + " is drained";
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

}  // namespace muster::rendezvous
