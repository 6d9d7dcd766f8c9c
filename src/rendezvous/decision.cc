#include "rendezvous/decision.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "rendezvous/names.h"

namespace muster::rendezvous {
namespace {

using Members = std::vector<const Member*>;
using Kind = Cause::Kind;

std::string NamesOf(const Members& members) {
  std::vector<std::string> names;
  for (const Member* member : members) names.push_back(member->name);
  SortNaturally(names);
  return ShowList(names);
}

std::string ShowSettings(const Settings& settings) {
  std::string text = absl::StrCat(settings.min_peers);
  if (settings.max_peers != settings.min_peers) absl::StrAppend(&text, ":", settings.max_peers);
  absl::StrAppend(&text, settings.max_peers == 1 ? " node" : " nodes");
  return settings.order == RankOrder::kAddress ? text + " ordered by address" : text;
}

// It was in the last round, and has held its lease ever since.
bool IsIncumbent(const State& state, const Member& member) {
  return state.last_sealed != 0 && member.record.member_of == state.last_sealed;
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

// A job under way does not wait a second time: not for a new chair, nor for a member that has
// started again.
core::TimePoint LastCallEnds(const Scene& scene, const Members& newcomers, bool under_way) {
  core::TimePoint end = core::TimePoint::min();
  for (const Member* newcomer : newcomers) {
    if (under_way && (!newcomer->arrived || scene.last_round.contains(newcomer->name))) continue;
    end = std::max(end,
                   core::Later(newcomer->arrived.value_or(scene.since), scene.options.last_call));
  }
  return end;
}

// The floor may lag behind the state, and still hold the marks of an earlier round.
std::set<int> FinishedRanks(const Scene& scene) {
  std::set<int> ranks;
  for (const auto& [rank, revision] : scene.floor.finished) {
    if (rank < scene.state.seats.size() && revision > scene.state.revision) ranks.insert(rank);
  }
  return ranks;
}

// Why the round cannot go on, if it cannot. Otherwise `members` gets those who hold their seats.
std::optional<Cause> CheckSeats(const Scene& scene, const std::set<int>& finished,
                                Members& members) {
  const State& state = scene.state;
  if (std::ssize(scene.last_round) != state.seats.size()) {
    return Cause{.kind = Kind::kStoreReset};
  }
  std::vector<std::string> lost;
  std::vector<Revision> lost_seats;
  std::optional<Cause> other;
  for (const auto& [name, rank] : scene.last_round) {
    const Member* member = scene.floor.Find(name);
    if (member != nullptr && rank < state.seats.size() &&
        member->revision == state.seats.at(rank) && CanName(state.revision, member->revision)) {
      members.push_back(member);
    } else if (member != nullptr && IsIncumbent(state, *member)) {
      if (!other) other = {.kind = Kind::kRestart, .peer = name, .detail = "it synced again"};
    } else if (finished.contains(rank)) {
      continue;
    } else if (member != nullptr && member->record.replaces != 0) {
      other = {.kind = Kind::kPeerReplaced, .peer = name, .token = member->record.replaces};
    } else {
      lost.push_back(name);
      if (rank < state.seats.size()) lost_seats.push_back(state.seats.at(rank));
    }
  }
  if (lost.empty()) return other;
  SortNaturally(lost);
  return Cause{.kind = Kind::kPeerLost,
               .peer = lost.front(),
               .detail = ShowList(lost),
               .lost = RevisionList(lost_seats)};
}

Decision WhileSealed(const Scene& scene) {
  const State& state = scene.state;
  const std::set<int> finished = FinishedRanks(scene);
  if (scene.completed || std::ssize(finished) == state.seats.size()) {
    return decision::End{Phase::kCompleted, {.kind = Kind::kEnded}};
  }
  Members members;
  if (auto cause = CheckSeats(scene, finished, members)) return decision::Reopen{*std::move(cause)};

  const Members applicants = Applicants(state, scene.refusals, scene.floor);
  if (auto refusal = CheckSettings(applicants, members)) return *std::move(refusal);
  const int room = state.settings.max_peers - state.seats.size();
  // Growing would make those who have finished start again.
  if (room <= 0 || !finished.empty()) return decision::Wait{};
  const Members newcomers = WithFreeRanks(applicants, members);
  if (newcomers.empty()) return decision::Wait{};
  if (auto refusal = FindSharedRank(newcomers)) return *std::move(refusal);
  // The last call is held while the round still runs, so that no work waits for it.
  const core::TimePoint end = LastCallEnds(scene, newcomers, /*under_way=*/true);
  if (std::ssize(newcomers) < room && scene.now < end) return decision::Wait{end};
  return decision::Reopen{
      {.kind = Kind::kPeerWaiting, .peer = newcomers.front()->name, .detail = NamesOf(newcomers)}};
}

// Whether a member of the last round is alive and has yet to come back.
bool AwaitsMember(const Scene& scene) {
  return std::any_of(scene.last_round.begin(), scene.last_round.end(), [&](const auto& seat) {
    const Member* member = scene.floor.Find(seat.first);
    return member != nullptr && member->record.generation == scene.state.last_sealed;
  });
}

// Old names go first, then the store's host, then whoever came first.
void KeepBest(const Scene& scene, Members& newcomers, std::size_t room) {
  if (newcomers.size() <= room) return;
  const auto priority = [&](const Member* member) {
    return std::tuple(!scene.last_round.contains(member->name), !member->record.hosts_store,
                      member->revision);
  };
  std::sort(newcomers.begin(), newcomers.end(),
            [&](const Member* a, const Member* b) { return priority(a) < priority(b); });
  newcomers.resize(room);
}

// After the store has lost a job, its nodes may form it anew only if it cannot have ended: one of
// them is sure of that, or all are back without whom it could not have gone on.
std::optional<Decision> CheckLostJob(const Scene& scene, const Members& applicants) {
  using Doubt = LostJob::Doubt;
  if (scene.state.last_sealed != 0) return std::nullopt;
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
  const Duration ttl = scene.options.heartbeat_ttl;
  if (known.doubt == Doubt::kNone) {
    // An absent member may work on until its lease would have run out.
    if (members_back >= known.size || scene.held >= ttl) return std::nullopt;
    return decision::Hold{ttl};
  }
  const auto spares_away = known.spares - (std::ssize(applicants) - members_back);
  if (known.size > 0 && members_back >= known.size && spares_away < scene.options.min_peers) {
    return std::nullopt;
  }
  const Duration limit = known.doubt == Doubt::kFrozen ? ttl : scene.options.rejoin_timeout;
  if (scene.held < limit) return decision::Hold{limit};
  return decision::Refuse{
      absl::DataLossError("the store has lost the job, and none of the nodes that came back can "
                          "tell whether it had ended; to run it anew, start them again"),
      applicants};
}

Decision WhileOpen(const Scene& scene) {
  const State& state = scene.state;
  const Members applicants = Applicants(state, scene.refusals, scene.floor);
  if (applicants.empty()) return decision::Wait{};
  if (!scene.last_round_error.ok()) return decision::Refuse{scene.last_round_error, applicants};
  const bool under_way =
      std::any_of(applicants.begin(), applicants.end(),
                  [&](const Member* member) { return IsIncumbent(state, *member); });
  // A stranger's record must not cost a job under way its members.
  if (!scene.floor.damaged.empty() && !under_way && !AwaitsMember(scene)) {
    return decision::Refuse{scene.floor.damaged.begin()->second, applicants};
  }
  const Duration rejoin_timeout = scene.options.rejoin_timeout;
  if (scene.held < rejoin_timeout && AwaitsMember(scene)) return decision::Hold{rejoin_timeout};

  Members chosen;
  Members newcomers;
  for (const Member* applicant : applicants) {
    (IsIncumbent(state, *applicant) ? chosen : newcomers).push_back(applicant);
  }
  int restarts = state.restarts;
  if (state.cause.kind == Kind::kWorkerFailed && under_way &&
      chosen.size() == scene.last_round.size()) {
    if (restarts >= state.max_restarts) {
      return decision::End{Phase::kFailed,
                           {.kind = Kind::kEnded,
                            .peer = state.cause.peer,
                            .detail = absl::StrCat(state.cause.detail, ", with no restart left of ",
                                                   state.max_restarts)}};
    }
    ++restarts;
  }

  if (auto refusal = CheckSettings(applicants, chosen)) return *std::move(refusal);
  if (auto refusal = FindSharedRank(chosen)) return *std::move(refusal);
  newcomers = WithFreeRanks(std::move(newcomers), chosen);
  if (auto refusal = FindSharedRank(newcomers)) {
    if (!under_way) refusal->members = applicants;
    return *std::move(refusal);
  }

  const Settings& settings = applicants.front()->record.settings;
  const int count = static_cast<int>(chosen.size() + newcomers.size());
  if (count < settings.min_peers) return decision::Wait{};
  if (auto objection = CheckLostJob(scene, applicants)) return *std::move(objection);
  const core::TimePoint end = LastCallEnds(scene, newcomers, under_way);
  if (count < settings.max_peers && scene.now < end) return decision::Wait{end};

  KeepBest(scene, newcomers, std::max<std::ptrdiff_t>(settings.max_peers - std::ssize(chosen), 0));
  chosen.insert(chosen.end(), newcomers.begin(), newcomers.end());
  const bool new_retention =
      !under_way && scene.options.retention.count() != state.retention_seconds;
  int carried = 0;  // Over from a record that the store has lost.
  for (const Member* member : chosen) {
    carried = std::max(carried, std::min(member->record.lost.restarts, state.max_restarts));
  }
  // With other settings it is another job under the same id, and inherits nothing.
  if (settings != state.settings)
    return decision::Seal{AssignRanks(chosen, settings.order, {}), carried, new_retention};
  // The failures that spent the budget go with the old retention.
  return decision::Seal{AssignRanks(chosen, settings.order, scene.last_round),
                        new_retention ? 0 : std::max(restarts, carried), new_retention};
}

}  // namespace

std::vector<const Member*> Applicants(const State& state, const Refusals& refusals,
                                      const Floor& floor) {
  std::set<Revision> refused;
  for (const Refusal& refusal : refusals) {
    for (int i = 0; i < refusal.records.size(); ++i) refused.insert(refusal.records.at(i));
  }
  Members applicants;
  for (const auto& [name, member] : floor.members) {
    if (member.record.run == state.next_run() &&
        member.record.generation >= state.next_generation() && !refused.contains(member.revision)) {
      applicants.push_back(&member);
    }
  }
  return applicants;
}

Decision Decide(const Scene& scene) {
  const State& state = scene.state;
  if (state.phase == Phase::kSealed) return WhileSealed(scene);
  // A node asks for a later generation than the store's only if the store has lost some. Skipping
  // ahead keeps it from seeing one number twice.
  std::int64_t asked = 0;
  for (const Member* applicant : Applicants(state, scene.refusals, scene.floor)) {
    asked = std::max(asked, applicant->record.generation);
  }
  if (asked == 0) return decision::Wait{};
  if (state.revision == 0 || asked > state.generation) {
    return decision::Open{state.next_run(), asked};
  }
  return WhileOpen(scene);
}

}  // namespace muster::rendezvous
