#include "rendezvous/protocol/ranks.h"

#include <algorithm>
#include <tuple>

#include "rendezvous/format/limits.h"
#include "rendezvous/format/names.h"

namespace muster::rendezvous {
namespace {

constexpr int kSparesConsidered = 256;  // For each hole.

// How many parts two topology paths share, from the widest.
int Nearness(const std::string& a, const std::string& b) {
  if (a.empty() || b.empty()) return 0;
  const std::string first = a + '/', second = b + '/';
  const auto apart = std::mismatch(first.begin(), first.end(), second.begin(), second.end()).first;
  return static_cast<int>(std::count(first.begin(), apart, '/'));
}

}  // namespace

RanksByName WithHolesFilled(RanksByName last_round, std::span<const std::string> topology,
                            const Members& nodes) {
  if (topology.size() != last_round.size()) return last_round;
  std::set<int> holes;
  for (const auto& [name, rank] : last_round) holes.insert(rank);
  Members newcomers;
  for (const Member* node : nodes) {
    const auto was = last_round.find(node->name);
    was != last_round.end() ? void(holes.erase(was->second)) : newcomers.push_back(node);
  }
  // The nearest pairs first, so that no hole takes a spare that another hole is nearer to.
  std::vector<std::tuple<int, Revision, int, const Member*>> pairs;
  for (const int hole : holes) {
    const auto first = std::ssize(pairs);
    for (const Member* node : newcomers) {
      const int nearness = Nearness(topology[hole], node->record.topology);
      if (nearness > 0) pairs.emplace_back(-nearness, node->revision, hole, node);
    }
    std::sort(pairs.begin() + first, pairs.end());
    pairs.resize(std::min<std::size_t>(pairs.size(), first + kSparesConsidered));
  }
  std::sort(pairs.begin(), pairs.end());
  for (const auto& [distance, arrival, hole, node] : pairs) {
    if (holes.contains(hole) && last_round.emplace(node->name, hole).second) holes.erase(hole);
  }
  return last_round;
}

RanksByName RanksOf(const Roster& roster) {
  RanksByName ranks;
  for (const Peer& peer : roster.peers) ranks[peer.name] = peer.rank;
  return ranks;
}

Members AssignRanks(Members members, RankOrder order, const RanksByName& previous) {
  constexpr int kNone = kMaxPeers;
  const bool stable = order == RankOrder::kStable;
  const auto last_rank = [&](const Member* member) {
    const auto found = stable ? previous.find(member->name) : previous.end();
    return found == previous.end() ? kNone : found->second;
  };

  Members ranked(members.size());
  const auto take = [&](const Member* member, int rank) {
    const bool free = rank < std::ssize(ranked) && ranked[rank] == nullptr;
    if (free) ranked[rank] = member;
    return free;
  };
  std::erase_if(members, [&](const Member* m) { return take(m, m->record.rank.value_or(kNone)); });
  std::erase_if(members, [&](const Member* m) { return take(m, last_rank(m)); });

  // The host goes first, so its neighbours come next.
  std::string host_path;
  for (const Member* member : members) {
    if (stable && member->record.hosts_store) host_path = member->record.topology;
  }
  const auto priority = [&](const Member* member) {
    const MemberRecord& record = member->record;
    return std::tuple(record.rank.value_or(kNone), std::string_view(record.address),
                      last_rank(member), !(stable && record.hosts_store),
                      -Nearness(host_path, record.topology));
  };
  std::sort(members.begin(), members.end(), [&](const Member* a, const Member* b) {
    const auto first = priority(a);
    const auto second = priority(b);
    if (first != second) return first < second;
    if (a->record.topology == b->record.topology) return NaturalLess(a->name, b->name);
    return NaturalLess(a->record.topology + '/', b->record.topology + '/');
  });
  auto next = members.begin();
  for (const Member*& place : ranked) {
    if (place == nullptr) place = *next++;
  }
  return ranked;
}

}  // namespace muster::rendezvous
