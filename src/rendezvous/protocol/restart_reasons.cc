// Why the coordinator ends a round that is running.
#include <csignal>
#include <utility>

#include "rendezvous/format/names.h"
#include "rendezvous/protocol/decision.h"

namespace muster::rendezvous {

Decision CheckRunningRound(const DecisionInput& in) {
  using Kind = Cause::Kind;
  const State& state = in.state;
  const std::set<int> finished = in.table.FinishedRanks(state);
  if (std::ssize(finished) == state.members.size()) {
    return decision::End{Phase::kCompleted, {.kind = Kind::kEnded}};
  }
  if (std::ssize(in.last_round) != state.members.size()) {
    return decision::Reopen{{.kind = Kind::kStoreReset}};
  }

  Members present;
  std::vector<std::string> lost;
  std::vector<Revision> lost_records;
  std::optional<Cause> other;
  for (const auto& [name, rank] : in.last_round) {
    const Member* member = in.table.Find(name);
    if (member != nullptr && member->revision == state.members.at(rank) &&
        CanName(state.revision, member->revision)) {
      present.push_back(member);
    } else if (member != nullptr && IsIncumbent(state, *member)) {
      if (!other) other = {.kind = Kind::kRestart, .peer = name, .detail = "it synced again"};
    } else if (finished.contains(rank)) {
      continue;
    } else if (member != nullptr && member->record.replaces != 0) {
      other = {.kind = Kind::kPeerReplaced,
               .peer = name,
               .token = member->record.replaces,
               .rank = rank};
    } else {
      lost.push_back(name);
      lost_records.push_back(state.members.at(rank));
    }
  }
  if (!lost.empty()) {
    SortNaturally(lost);
    return decision::Reopen{{.kind = Kind::kPeerLost,
                             .peer = lost.front(),
                             .detail = ShowList(lost),
                             .lost = RevisionList(lost_records),
                             .rank = in.last_round.at(lost.front())}};
  }
  if (other) return decision::Reopen{*std::move(other)};
  for (const auto& [name, drained] : in.aside) {
    if (!in.last_round.contains(name)) continue;
    Members nodes = in.table.Applicants(state, in.refusals);
    nodes.insert(nodes.end(), present.begin(), present.end());
    if (!CanGoOnWithout(in, nodes, name)) continue;
    return decision::Reopen{
        {.kind = Kind::kDrain, .peer = name, .signal = SIGTERM, .rank = in.last_round.at(name)}};
  }
  return AdmitWhileRunning(in, present);
}

}  // namespace muster::rendezvous
