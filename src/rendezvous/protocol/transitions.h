// The writes that change a job's state. Each applies only to the state that its writer saw, so it
// is safe to repeat, and each adds a line to the timeline.
#pragma once

#include <chrono>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "muster/kv.h"
#include "rendezvous/format/records.h"

namespace muster::rendezvous {

// `to` is open: the first state of a job or a run, or one that skips generations.
Txn Open(const State& from, State to, WallTime time);

// `to` is sealed. Drops the rosters and data of earlier generations, except those in `held`. The
// caller adds the put of the new roster.
Txn Seal(const State& from, State to, const std::set<std::int64_t>& held, WallTime time);

// Ends a round.
Txn Reopen(const State& from, Cause cause, WallTime time);
Txn ReopenForFailure(State from, const WorkerFailure& failure, Cause cause, int max_restarts,
                     WallTime time);

// `to` is `from` with the cause of its failure, and what that has cost. `news` goes to the
// timeline, if it has a kind.
Txn Settle(const State& from, State to, JobEvent news);
// Keeps the round that `history` says has ended last.
Op PutPastRound(const History& history, std::int64_t generation,
                const std::optional<WorkerFailure>& failure, LeaseId lease);

// Ends the job. Its retention counts from the end, so `lease` is refreshed first.
struct Ending {
  LeaseId lease = LeaseId::kNone;
  Txn txn{};
  std::vector<Op> if_full{};  // If there are any, they replace txn.then on a store that is full.
};
Ending End(const State& from, Phase phase, Cause cause, WallTime time);

// Why `state` is no longer the round before it, for people.
std::string Describe(const State& state);

inline Op CountKeys(std::string_view prefix) {
  return Op::Read(KeyRange::Prefix(prefix), {.count_only = true});
}
inline Op ReadKey(std::string_view key) { return Op::Read(KeyRange::Key(key)); }
inline Op ReadPrefix(std::string_view prefix) { return Op::Read(KeyRange::Prefix(prefix)); }

}  // namespace muster::rendezvous
