// What the coordinator does next, given all that it sees. The rules are plain functions, a file
// each: admission.cc, ranks.cc, blame.cc, budget.cc and restart_reasons.cc.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <variant>

#include "rendezvous/protocol/job_view.h"
#include "rendezvous/protocol/ranks.h"

namespace muster::rendezvous {

struct DecisionInput {
  const MasterOptions& options;
  const State& state;
  const Refusals& refusals;
  const MemberTable& table;
  const RanksByName& last_round;  // The roster of state.last_sealed.
  absl::Status last_round_error;  // Why it could not be read.
  core::TimePoint now;
  core::TimePoint since;        // When this coordinator first saw this state.
  bool namesake_alive = false;  // A node that was replaced may still have workers.
  Duration held{};              // How long it has followed a Hold in this state.
  AsideNodes aside{};
  std::span<const std::string> last_topology{};  // Of last_round, by rank.
};

namespace decision {

struct Wait {
  core::TimePoint until = core::TimePoint::max();
};
// Waits for nodes that may come back. Only time in which the store answers counts.
struct Hold {
  Duration limit{};
};
struct Open {
  std::int64_t generation = 0;
};
struct Refuse {
  absl::Status error;
  Members members;
};
// Records the cause of a failure, and what follows from it.
struct Settle {
  History history;
  int restarts = 0;
  std::optional<WorkerFailure> failure{};
  bool is_first = false;     // No earlier failure counts against the budget.
  std::string quarantine{};  // A node.
  std::string release{};     // One that was quarantined for nothing.
  std::string end{};         // If not empty, why the job fails.
};
struct Seal {
  Members ranked;
  int restarts = 0;
  bool new_submission = false;  // It inherits no failures.
  bool new_retention = false;   // The job takes the coordinator's.
};
struct Reopen {
  Cause cause;
};
struct End {
  Phase phase;
  Cause cause;
};

}  // namespace decision

using Decision = std::variant<decision::Wait, decision::Hold, decision::Open, decision::Refuse,
                              decision::Settle, decision::Seal, decision::Reopen, decision::End>;

Decision Decide(const DecisionInput& in);

// Whether to wait for a node that may still have workers, before anything else is decided.
std::optional<Decision> AwaitAbsentMembers(const DecisionInput& in, const Members& applicants);
// Who is in the round that is forming, or else what to do instead of sealing it.
std::variant<Members, Decision> Admit(const DecisionInput& in, const Members& applicants);
// Whether newcomers are reason enough to end the round of `members`.
Decision AdmitWhileRunning(const DecisionInput& in, const Members& members);
// Whether `nodes` are enough for a round without the one that is named.
bool CanGoOnWithout(const DecisionInput& in, const Members& nodes, const std::string& name);

struct Finding {
  RestartCause cause{};
  std::optional<WorkerFailure> failure{};
  bool all_there = false;   // No member has been lost, or has left.
  bool widespread = false;  // Another node failed in the same way.
  Duration stalled{};
};
// These two are for a round that a failure has ended, once no member is awaited.
Finding Blame(const DecisionInput& in);
decision::Settle SettleFailure(const DecisionInput& in, const Members& applicants);
// How long the round that is forming waits, after failures in quick succession.
Duration Backoff(const State& open);
// None of them has taken part in this run before.
bool IsNewSubmission(const Members& admitted);
// The restarts that will have been spent once `admitted` form the next round.
int RestartsSpent(const DecisionInput& in, const Members& admitted);

// Whether the round that is running goes on, and if not, why.
Decision CheckRunningRound(const DecisionInput& in);

}  // namespace muster::rendezvous
