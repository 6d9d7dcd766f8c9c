// Which node is the cause of a failure. The first to report one is often only the first to notice.
#include <algorithm>

#include "rendezvous/format/names.h"
#include "rendezvous/protocol/decision.h"

namespace muster::rendezvous {
namespace {

using Failed = WorkerFailure::Kind;

// The lower, the likelier that the other failures follow from this one.
int Precedence(const Member& witness) {
  const WorkerFailure& failure = *witness.record.failure;
  if (failure.fatal) return 0;
  if (!witness.record.unfit.empty()) return 1;
  if (failure.secondary) return 6;
  switch (failure.kind) {
    case Failed::kStopped:
      return 2;
    case Failed::kExit:
      return 3;
    case Failed::kIdle:
      return 4;
    default:
      return 5;
  }
}

// Without digits, which differ from rank to rank.
std::string LastLine(const std::string& text) {
  std::string line = text.substr(0, text.find_last_not_of("\r\n") + 1);
  line.erase(0, line.rfind('\n') + 1);
  std::erase_if(line, [](char c) { return c >= '0' && c <= '9'; });
  return line;
}

bool IsAlike(const WorkerFailure& a, const WorkerFailure& b) {
  return a.kind == b.kind && a.exit_code == b.exit_code &&
         (a.kind != Failed::kExit || LastLine(a.stderr_tail) == LastLine(b.stderr_tail));
}

}  // namespace

Finding Blame(const DecisionInput& in) {
  const State& state = in.state;
  Finding finding{.cause = {.generation = state.last_sealed}, .all_there = !in.last_round.empty()};
  RestartCause& cause = finding.cause;
  Members witnesses;
  std::vector<std::string> lost;
  for (const auto& [name, rank] : in.last_round) {
    const Member* member = in.table.Find(name);
    if (member == nullptr ||
        (!IsIncumbent(state, *member) && member->record.generation != state.last_sealed)) {
      finding.all_there = false;
      if (!in.table.finished.contains(rank)) lost.push_back(name);
    } else if (member->record.failure && member->record.failure->generation == state.last_sealed) {
      witnesses.push_back(member);
      finding.stalled = std::max(finding.stalled, member->record.failure->stalled);
    }
  }
  // Among equals, the reporter goes first, and then whoever came back first.
  const auto order = [&](const Member* node) {
    return std::tuple(Precedence(*node), node->name != state.cause.peer, node->revision);
  };
  std::sort(witnesses.begin(), witnesses.end(),
            [&](const Member* a, const Member* b) { return order(a) < order(b); });

  // A node's death also crashes its peers' workers.
  if (!lost.empty() && (witnesses.empty() || !witnesses[0]->record.failure->fatal)) {
    SortNaturally(lost);
    cause = {RestartCause::Kind::kNodeLost, lost[0], in.last_round.at(lost[0]), state.last_sealed,
             "lost " + ShowList(lost)};
    return finding;
  }
  if (witnesses.empty()) {
    cause.message = state.cause.detail;  // Its reporter has yet to come back and say more.
    return finding;
  }

  const Member& first = *witnesses[0];
  const WorkerFailure& failure = finding.failure.emplace(*first.record.failure);
  finding.widespread = std::any_of(witnesses.begin() + 1, witnesses.end(), [&](const Member* node) {
    return !node->record.failure->secondary && IsAlike(failure, *node->record.failure);
  });
  cause.message = ToString(failure);
  // Ranks that wait for a hung one miss their deadlines too.
  const bool ambiguous =
      failure.secondary ||
      (finding.widespread && failure.kind != Failed::kExit && failure.kind != Failed::kStopped &&
       (failure.kind == Failed::kOverdue || first.name != state.cause.peer));
  if (ambiguous) {
    cause.message += ", but which node is at fault is unknown";
    return finding;
  }
  cause.kind =
      failure.kind == Failed::kExit ? RestartCause::Kind::kExit : RestartCause::Kind::kHang;
  cause.node = first.name;
  cause.rank = failure.rank;
  if (!first.record.unfit.empty()) {
    cause.kind = RestartCause::Kind::kCheck;
    cause.message += ", and " + first.record.unfit;
  }
  return finding;
}

}  // namespace muster::rendezvous
