// What a failure costs the job's budget of restarts, and when it costs a node its place instead.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "rendezvous/format/names.h"
#include "rendezvous/protocol/backoff.h"
#include "rendezvous/protocol/decision.h"
#include "rendezvous/protocol/time_account.h"

namespace muster::rendezvous {
namespace {

constexpr Duration kQuickFailure{10'000};  // Of a round that lasted no longer than this.

// For a node that is the cause twice running. Returns whether that settles it.
bool MoveRank(const DecisionInput& in, const Members& applicants, decision::Settle& settle) {
  History& history = settle.history;
  const std::string node = history.suspect;
  const int rank = in.last_round.at(node);
  const int code = settle.failure.value_or(WorkerFailure()).exit_code;
  // In a job that has shrunk, the last rank stands for one that is gone.
  if (!history.moved_from.empty() && history.moved_from != node && code == history.moved_code &&
      rank == std::min(history.moved_rank, history.nodes - 1)) {
    settle.release = history.moved_from;
    settle.end = absl::StrCat(history.cause->message, "; the fault followed the rank there from ",
                              Show(history.moved_from), ", so the script is at fault");
    return true;
  }
  if (!CanGoOnWithout(in, applicants, node)) return false;
  settle.quarantine = history.moved_from = node;
  settle.restarts = std::max(settle.restarts - history.suspect_restarts, 0);
  history.moved_rank = rank;
  history.moved_code = code;
  history.suspect.clear();
  history.quick_failures = 0;
  return true;
}

}  // namespace

decision::Settle SettleFailure(const DecisionInput& in, const Members& applicants) {
  const Finding finding = Blame(in);
  decision::Settle settle{in.state.history, in.state.restarts, finding.failure};
  History& history = settle.history;
  history.settled = in.state.last_sealed;
  history.cause = finding.cause;
  history.charged = false;
  Backdate(history, finding.stalled);
  if (finding.failure && finding.failure->fatal) {
    settle.is_first = true;
    settle.end = finding.cause.message + ", which is fatal";
    return settle;
  }
  if (!finding.all_there || finding.cause.kind == RestartCause::Kind::kCheck) return settle;

  if (std::exchange(history.healthy, {}) >= in.options.restart_window) {
    settle.restarts = 0;
    history.suspect = history.moved_from = std::string();
  }
  settle.is_first = settle.restarts == 0;
  const bool quick = history.changed_at - history.started_at <= kQuickFailure;
  history.quick_failures = quick ? history.quick_failures + 1 : 0;
  const std::string suspect = finding.widespread ? "" : finding.cause.node;
  if (std::exchange(history.suspect, suspect) != suspect || suspect.empty()) {
    history.suspect_restarts = 0;
  } else if (MoveRank(in, applicants, settle)) {
    return settle;
  }
  if (settle.restarts >= in.state.max_restarts) {
    settle.end =
        absl::StrCat(finding.cause.message, ", with no restart left of ", in.state.max_restarts);
    return settle;
  }
  ++settle.restarts;
  ++history.suspect_restarts;
  history.charged = true;
  return settle;
}

Duration Backoff(const State& open) {
  return open.history.charged ? BackoffAfter(open.history.quick_failures) : Duration();
}

bool IsNewSubmission(const Members& admitted) {
  return std::none_of(admitted.begin(), admitted.end(), [](const Member* node) {
    return node->record.saw_a_seal || node->record.member_of != 0;
  });
}

int RestartsSpent(const DecisionInput& in, const Members& admitted) {
  int spent = IsNewSubmission(admitted) ? 0 : in.state.restarts;
  // The nodes remember the count of a job that the store has lost.
  for (const Member* node : admitted) {
    spent = std::max(spent, std::min(node->record.lost.restarts, in.state.max_restarts));
  }
  return spent;
}

}  // namespace muster::rendezvous
