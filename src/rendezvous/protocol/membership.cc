#include "rendezvous/protocol/membership.h"

#include "base/status.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/protocol/errors.h"
#include "rendezvous/protocol/transitions.h"

namespace muster::rendezvous {

Txn Membership::Fenced(Txn txn) const {
  txn.when.push_back(Condition::ModifiedAt(kStateKey, sealed.revision));
  txn.when.push_back(Condition::ModifiedAt(MemberKey(name), joined));
  return txn;
}

Change Membership::ChangeTo(const State& now) const {
  using Kind = Cause::Kind;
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
  if (now.phase == Phase::kOpen) change.signal = now.cause.signal;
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
    case Kind::kDrain:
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
