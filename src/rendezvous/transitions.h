// The writes that change a job's state. Each applies only to the state that its writer saw, so it
// is safe to repeat, and each adds a line to the timeline.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "muster/kv.h"
#include "muster/master.h"
#include "rendezvous/records.h"

namespace muster::rendezvous {

// A step that makes this node the chair.
Op TakeChair(const std::string& name, LeaseId lease);

// `to` is open: the first state of a job or a run, or one that skips generations.
Txn Open(const State& from, State to);

// `to` is sealed. Drops the rosters and data of earlier generations, except those in `held`.
Txn Seal(const State& from, State to, std::string roster, const std::set<std::int64_t>& held);

// An Open and the Seal of the state that it writes, as one write.
Txn OpenAndSeal(Txn opening, Txn seal);

// Ends a round.
Txn Reopen(const State& from, Cause cause);
Txn ReopenForFailure(State from, const WorkerFailure& failure, Cause cause, int max_restarts);

// Ends the job.
Txn End(const State& from, Phase phase, Cause cause);

// Completes the job on a store that is full. The state stays sealed until there is room for its
// End.
Txn CompleteByDeleting(const State& sealed);

// Why `state` is no longer the round before it, for people.
std::string Describe(const State& state);

// The same for the node that was a member of `sealed`, with the record of revision `joined`.
Change ChangeFor(const State& sealed, const State& now, const std::string& name,
                 Incarnation incarnation, Revision joined);

}  // namespace muster::rendezvous
