#include "rendezvous/protocol/decision.h"

#include <algorithm>
#include <utility>

namespace muster::rendezvous {

Decision Decide(const DecisionInput& in) {
  const State& state = in.state;
  if (state.phase == Phase::kSealed) return CheckRunningRound(in);
  const Members applicants = in.table.Applicants(state, in.refusals);
  if (applicants.empty()) return decision::Wait{};
  // A node asks for a later generation than the store's only if the store has lost some. Skipping
  // ahead keeps it from seeing one number twice.
  std::int64_t asked = 0;
  for (const Member* applicant : applicants) asked = std::max(asked, applicant->record.generation);
  if (state.revision == 0 || asked > state.generation) return decision::Open{asked};

  if (auto instead = AwaitAbsentMembers(in, applicants)) return *std::move(instead);
  if (state.cause.kind == Cause::Kind::kWorkerFailed && state.history.settled < state.last_sealed) {
    return SettleFailure(in, applicants);
  }
  if (const core::TimePoint rested = in.since + Backoff(state); in.now < rested) {
    return decision::Wait{rested};
  }
  const std::variant<Members, Decision> admission = Admit(in, applicants);
  if (const auto* instead = std::get_if<Decision>(&admission)) return *instead;
  const auto& admitted = std::get<Members>(admission);

  // With other settings it is another job under the same id, and inherits no ranks.
  const Settings& settings = admitted.front()->record.settings;
  const bool other_job = settings != state.settings;
  const bool new_submission = IsNewSubmission(admitted);
  return decision::Seal{
      AssignRanks(
          admitted, settings.order,
          other_job ? RanksByName() : WithHolesFilled(in.last_round, in.last_topology, admitted)),
      RestartsSpent(in, admitted), new_submission,
      new_submission && in.options.retention.count() != state.retention_seconds};
}

}  // namespace muster::rendezvous
