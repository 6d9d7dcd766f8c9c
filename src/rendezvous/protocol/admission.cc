// Who is admitted to a round, and when it may be sealed.
#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "rendezvous/protocol/decision.h"

namespace muster::rendezvous {
namespace {

std::string ShowSettings(const Settings& settings) {
  std::string text = absl::StrCat(settings.min_peers);
  if (settings.max_peers != settings.min_peers) absl::StrAppend(&text, ":", settings.max_peers);
  absl::StrAppend(&text, settings.max_peers == 1 ? " node" : " nodes");
  return settings.order == RankOrder::kAddress ? text + " ordered by address" : text;
}

// If the job has `members`, only those who differ from them are refused, and otherwise all are.
std::optional<decision::Refuse> CheckSettings(const Members& applicants, const Members& members) {
  if (applicants.empty()) return std::nullopt;
  const Members& reference = members.empty() ? applicants : members;
  const Settings& settings = reference.front()->record.settings;
  const auto differs = [&](const Member* member) { return member->record.settings != settings; };
  const auto odd = std::find_if(applicants.begin(), applicants.end(), differs);
  if (odd == applicants.end()) return std::nullopt;

  const Settings& other = (*odd)->record.settings;
  Members ours = reference;
  Members theirs = applicants;
  std::erase_if(ours, differs);
  std::erase_if(theirs, [&](const Member* member) { return member->record.settings != other; });
  return decision::Refuse{
      absl::InvalidArgumentError(absl::StrCat(
          "the nodes disagree about the job's size or order: ", ShowSettings(settings), " for ",
          NamesOf(ours), ", but ", ShowSettings(other), " for ", NamesOf(theirs))),
      members.empty() ? applicants : theirs};
}

// Leaves out the newcomers who ask for a rank that one of `members` asked for. They stay spares,
// as that member may be dead already.
Members WithFreeRanks(Members newcomers, const Members& members) {
  std::set<int> taken;
  for (const Member* member : members) {
    if (member->record.rank) taken.insert(*member->record.rank);
  }
  std::erase_if(newcomers, [&](const Member* newcomer) {
    return newcomer->record.rank && taken.contains(*newcomer->record.rank);
  });
  return newcomers;
}

std::optional<decision::Refuse> FindSharedRank(const Members& members) {
  std::map<int, Members> by_rank;
  for (const Member* member : members) {
    if (member->record.rank) by_rank[*member->record.rank].push_back(member);
  }
  for (const auto& [rank, rivals] : by_rank) {
    if (rivals.size() == 1) continue;
    return decision::Refuse{
        absl::InvalidArgumentError(
            absl::StrCat("rank ", rank, " is asked for more than once: by ", NamesOf(rivals))),
        rivals};
  }
  return std::nullopt;
}

// A job under way does not wait a second time: not for a new coordinator, nor for a member that has
// started again.
core::TimePoint LastCallEnds(const DecisionInput& in, const Members& newcomers, bool under_way) {
  core::TimePoint end = core::TimePoint::min();
  for (const Member* newcomer : newcomers) {
    if (under_way && (!newcomer->arrived || in.last_round.contains(newcomer->name))) continue;
    end = std::max(end, core::Later(newcomer->arrived.value_or(in.since), in.options.last_call));
  }
  return end;
}

// Leaves out the nodes that are unfit, quarantined or drained.
Members Eligible(const DecisionInput& in, Members nodes) {
  const bool clean_start =
      in.state.last_sealed != 0 && in.state.phase == Phase::kOpen && IsNewSubmission(nodes);
  std::erase_if(nodes, [&](const Member* node) {
    return !node->record.unfit.empty() || (!clean_start && in.aside.contains(node->name));
  });
  return nodes;
}

// The size of the round that `count` nodes can form. It may be below the minimum.
int SizeFor(const DecisionInput& in, const Settings& settings, std::size_t count) {
  const int size = std::min(static_cast<int>(count), settings.max_peers);
  return size - size % in.options.node_multiple;
}

// Members go first, then old names and the spares nearest to a hole, then the store's host, then
// whoever came first. If members must go, it is those whose block of ranks has a hole already.
void KeepBest(const DecisionInput& in, Members& nodes, int size) {
  if (std::ssize(nodes) <= size) return;
  const RanksByName ranks = WithHolesFilled(in.last_round, in.last_topology, nodes);
  std::map<int, int> in_block;
  const auto block = [&](const Member* node) {
    return ranks.contains(node->name) ? ranks.at(node->name) / in.options.node_multiple : -1;
  };
  for (const Member* node : nodes) in_block[block(node)] += block(node) >= 0 ? 1 : 0;
  const auto priority = [&](const Member* node) {
    return std::tuple(!IsIncumbent(in.state, *node), -in_block[block(node)], block(node),
                      !node->record.hosts_store, node->revision);
  };
  std::sort(nodes.begin(), nodes.end(),
            [&](const Member* a, const Member* b) { return priority(a) < priority(b); });
  nodes.resize(size);
}

// After the store has lost a job, its nodes may form it anew only if it cannot have ended: one of
// them is sure of that, or all are back without whom it could not have gone on.
std::optional<Decision> CheckLostJob(const DecisionInput& in, const Members& applicants) {
  using Doubt = LostJob::Doubt;
  if (in.state.last_sealed != 0) return std::nullopt;
  LostJob known{.doubt = Doubt::kFrozen};  // The latest round, and the least doubt.
  for (const Member* applicant : applicants) {
    const LostJob& lost = applicant->record.lost;
    known.doubt = std::min(known.doubt, lost.doubt);
    known.spares = std::max(known.spares, lost.spares);
    if (lost.generation <= known.generation) continue;
    known.generation = lost.generation;
    known.size = lost.size;
  }
  // A node that hosts the store went down with it.
  const auto members_back = std::count_if(applicants.begin(), applicants.end(), [&](auto* node) {
    return node->record.lost.generation == known.generation || node->record.hosts_store;
  });
  const Duration ttl = in.options.heartbeat_ttl;
  if (known.doubt == Doubt::kNone) {
    // An absent member may work on until its lease would have run out.
    if (members_back >= known.size || in.held >= ttl) return std::nullopt;
    return decision::Hold{ttl};
  }
  const auto spares_away = known.spares - (std::ssize(applicants) - members_back);
  const bool any_at_work = std::any_of(applicants.begin(), applicants.end(), [&](auto* node) {
    const LostJob& lost = node->record.lost;
    return lost.generation == known.generation && lost.doubt != Doubt::kFrozen;
  });
  if (known.size > 0 && any_at_work && members_back >= known.size &&
      spares_away < in.options.min_peers) {
    return std::nullopt;
  }
  const Duration limit = known.doubt == Doubt::kFrozen ? ttl : in.options.rejoin_timeout;
  if (in.held < limit) return decision::Hold{limit};
  return decision::Refuse{
      absl::DataLossError("the store has lost the job, and none of the nodes that came back can "
                          "tell whether it had ended; to run it anew, start them again"),
      applicants};
}

}  // namespace

std::optional<Decision> AwaitAbsentMembers(const DecisionInput& in, const Members& applicants) {
  const State& state = in.state;
  if (!in.last_round_error.ok()) return decision::Refuse{in.last_round_error, applicants};
  const bool under_way = std::any_of(applicants.begin(), applicants.end(),
                                     [&](const Member* node) { return IsIncumbent(state, *node); });
  const Members absent = in.table.Awaited(state, in.last_round);
  const bool awaited = in.namesake_alive || !absent.empty();
  // A stranger's record must not cost a job under way its members.
  if (!in.table.damaged.empty() && !under_way && !awaited) {
    return decision::Refuse{in.table.damaged.begin()->second, applicants};
  }
  // Their workers save for as long as their scheduler lets them.
  if (std::any_of(absent.begin(), absent.end(),
                  [&](const Member* node) { return in.table.IsSaving(*node); })) {
    return decision::Wait{};
  }
  if (!awaited || in.held >= in.options.rejoin_timeout) return std::nullopt;
  return decision::Hold{in.options.rejoin_timeout};
}

std::variant<Members, Decision> Admit(const DecisionInput& in, const Members& applicants) {
  Members admitted;
  Members newcomers;
  for (const Member* applicant : Eligible(in, applicants)) {
    (IsIncumbent(in.state, *applicant) ? admitted : newcomers).push_back(applicant);
  }
  const bool under_way = !admitted.empty();
  if (auto refusal = CheckSettings(applicants, admitted)) return *std::move(refusal);
  if (auto refusal = FindSharedRank(admitted)) return *std::move(refusal);
  newcomers = WithFreeRanks(std::move(newcomers), admitted);
  if (auto refusal = FindSharedRank(newcomers)) {
    if (!under_way) refusal->members = applicants;
    return *std::move(refusal);
  }

  const Settings& settings = applicants.front()->record.settings;
  const int size = SizeFor(in, settings, admitted.size() + newcomers.size());
  if (size < settings.min_peers) return decision::Wait{};
  if (auto objection = CheckLostJob(in, applicants)) return *std::move(objection);
  const core::TimePoint end = LastCallEnds(in, newcomers, under_way);
  if (size < SizeFor(in, settings, settings.max_peers) && in.now < end) return decision::Wait{end};

  admitted.insert(admitted.end(), newcomers.begin(), newcomers.end());
  KeepBest(in, admitted, size);
  return admitted;
}

bool CanGoOnWithout(const DecisionInput& in, const Members& nodes, const std::string& name) {
  Members members, spares;
  for (const Member* node : Eligible(in, nodes)) {
    if (node->name != name) (in.last_round.contains(node->name) ? members : spares).push_back(node);
  }
  const Settings& settings = in.state.settings;
  std::erase_if(spares, [&](const Member* node) { return node->record.settings != settings; });
  const std::size_t count = members.size() + WithFreeRanks(spares, members).size();
  return SizeFor(in, settings, count) >= settings.min_peers;
}

Decision AdmitWhileRunning(const DecisionInput& in, const Members& members) {
  const State& state = in.state;
  const Members applicants = in.table.Applicants(state, in.refusals);
  if (auto refusal = CheckSettings(applicants, members)) return *std::move(refusal);
  const Settings& settings = state.settings;
  const int room = SizeFor(in, settings, settings.max_peers) - state.members.size();
  // Growing would make those who have finished start again.
  if (room <= 0 || !in.table.FinishedRanks(state).empty()) return decision::Wait{};
  const Members newcomers = WithFreeRanks(Eligible(in, applicants), members);
  if (SizeFor(in, settings, state.members.size() + newcomers.size()) <= state.members.size()) {
    return decision::Wait{};
  }
  if (auto refusal = FindSharedRank(newcomers)) return *std::move(refusal);
  // The last call is held while the round still runs, so that no work waits for it.
  const core::TimePoint end = LastCallEnds(in, newcomers, /*under_way=*/true);
  if (std::ssize(newcomers) < room && in.now < end) return decision::Wait{end};
  return decision::Reopen{{.kind = Cause::Kind::kPeerWaiting,
                           .peer = newcomers.front()->name,
                           .detail = NamesOf(newcomers)}};
}

}  // namespace muster::rendezvous
