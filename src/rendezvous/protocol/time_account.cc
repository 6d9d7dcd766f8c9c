#include "rendezvous/protocol/time_account.h"

#include <algorithm>

namespace muster {

Duration TimeAccount::lost() const {
  Duration sum = paused;
  for (const auto& [cause, span] : lost_by_cause) sum += span;
  return sum;
}

double TimeAccount::uptime_share() const {
  const Duration all = running + forming + lost();
  return all > Duration() ? std::chrono::duration<double>(running) / all : 0;
}

namespace rendezvous {
namespace {

constexpr std::size_t kNodesAccounted = 8;  // Every node is sent this with every state.

Duration Between(WallTime from, WallTime to) {
  if (from == WallTime()) return {};  // A release that kept no times wrote that state.
  return std::max(std::chrono::floor<Duration>(to - from), Duration());
}

}  // namespace

History Accrue(const State& state, WallTime now) {
  History history = state.history;
  TimeAccount& time = history.time;
  const Duration span = Between(std::exchange(history.changed_at, now), now);
  if (state.phase == Phase::kSealed) {
    time.running += span;
    history.healthy += span;
  } else if (!history.cause) {
    time.forming += span;
  } else {
    time.lost_by_cause[std::string(ToString(history.cause->kind))] += span;
    if (!history.cause->node.empty()) time.lost_by_node[history.cause->node] += span;
  }
  if (time.lost_by_node.size() > kNodesAccounted) {
    time.lost_by_node.erase(
        std::min_element(time.lost_by_node.begin(), time.lost_by_node.end(),
                         [](const auto& a, const auto& b) { return a.second < b.second; }));
  }
  return history;
}

void Backdate(History& history, Duration stalled) {
  stalled = std::min({stalled, Between(history.started_at, history.changed_at), history.healthy});
  history.changed_at -= stalled;
  history.healthy -= stalled;
  history.time.running -= stalled;
}

}  // namespace rendezvous
}  // namespace muster
