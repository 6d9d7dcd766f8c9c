#include "auditor.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace muster::test {

void Auditor::Require(bool holds, const std::string& violation) {
  if (!holds) violations_.push_back(violation);
}

void Auditor::Stored(const rendezvous::State& state) {
  if (state.phase == rendezvous::Phase::kSealed) sealed_.emplace(state.lineage, state.generation);
  if (!state.ended()) return;
  const Id run(state.lineage, state.run);
  const bool completed = state.phase == rendezvous::Phase::kCompleted;
  Require(!completed || successful_runs_.contains(run), "the job completed, but its work did not");
  endings_.push_back({run, completed, waiting_, sealed_});
}

// A node's value is its label.
void Auditor::Joined(const std::string& node, const rendezvous::Membership& own,
                     const Round& round) {
  const Id id(own.sealed.lineage, round.generation);
  const std::string where = absl::StrCat(" in generation ", round.generation);
  Known& known = rounds_.try_emplace(id, Known{own.sealed.run, round.peers}).first->second;
  Require(known.peers == round.peers && std::ssize(round.peers) == round.size,
          "two rosters" + where);
  Require(round.peers.at(round.rank).value == node, "another node's rank" + where);
  Require(known.holders.emplace(round.rank, node).second, "a repeated rank" + where);
  Require(round.size >= options_.min_peers && round.size <= options_.max_peers,
          "a round of the wrong size" + where);
  Require(round.restarts <= std::min(failures_, options_.max_restarts),
          "more restarts spent than allowed, or than workers have failed" + where);
  CheckNotRunAgain(node, id, known);

  const auto last = rounds_.find({id.first, id.second - 1});
  if (last == rounds_.end() || last->second.run != known.run) return;
  for (const Peer& was : last->second.peers) {
    Require(was.name != own.name || was.rank == round.rank || was.rank >= round.size,
            "a rank that moved" + where);
  }
}

// After the store has lost a job, only a node that is new to it may ask for it again.
void Auditor::CheckNotRunAgain(const std::string& node, const Id& id, const Known& round) {
  for (const Ending& end : endings_) {
    if (end.earlier_rounds.contains(id) || !end.waited.contains(node)) continue;
    const bool all_waited =
        std::all_of(round.peers.begin(), round.peers.end(),
                    [&](const Peer& peer) { return end.waited.contains(peer.value); });
    const bool lost = end.run.first != id.first;
    Require(lost && !(end.completed && all_waited && waiting_ == end.waited),
            node + " runs a job again that it had waited for");
  }
}

void Auditor::Succeeded(const rendezvous::Membership& own) {
  if (++rounds_.at({own.sealed.lineage, own.generation()}).succeeded == own.size) {
    successful_runs_.emplace(own.sealed.lineage, own.sealed.run);
  }
}

bool Auditor::HasSucceededIn(const rendezvous::State& sealed) const {
  return rounds_.at({sealed.lineage, sealed.generation}).succeeded > 0;
}

void Auditor::ExitedWithSuccess(const std::string& node, rendezvous::RunId run) {
  Require(successful_runs_.contains({run.lineage, run.run}),
          node + " exits with 0, but its run has not succeeded");
}

}  // namespace muster::test
