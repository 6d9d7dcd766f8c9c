// What a round costs the job's budget of restarts.
#include <algorithm>

#include "rendezvous/protocol/decision.h"

namespace muster::rendezvous {

// A node's death also crashes its peers' workers, so a failure counts only if no node was lost.
bool SpendsRestart(const DecisionInput& in, const Members& applicants) {
  const auto back = std::count_if(applicants.begin(), applicants.end(),
                                  [&](const Member* node) { return IsIncumbent(in.state, *node); });
  return in.state.cause.kind == Cause::Kind::kWorkerFailed && back > 0 &&
         back == std::ssize(in.last_round);
}

bool IsNewSubmission(const Members& admitted) {
  return std::none_of(admitted.begin(), admitted.end(), [](const Member* node) {
    return node->record.saw_a_seal || node->record.member_of != 0;
  });
}

int RestartsSpent(const DecisionInput& in, const Members& admitted) {
  int spent = IsNewSubmission(admitted) ? 0 : in.state.restarts;
  if (SpendsRestart(in, admitted)) ++spent;
  // The nodes remember the count of a job that the store has lost.
  for (const Member* node : admitted) {
    spent = std::max(spent, std::min(node->record.lost.restarts, in.state.max_restarts));
  }
  return spent;
}

}  // namespace muster::rendezvous
