#include "rendezvous/protocol/ranks.h"

#include <algorithm>
#include <tuple>

#include "rendezvous/format/limits.h"
#include "rendezvous/format/names.h"

namespace muster::rendezvous {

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

  const auto priority = [&](const Member* member) {
    const MemberRecord& record = member->record;
    return std::tuple(record.rank.value_or(kNone), std::string_view(record.address),
                      last_rank(member), !(stable && record.hosts_store));
  };
  std::sort(members.begin(), members.end(), [&](const Member* a, const Member* b) {
    const auto first = priority(a);
    const auto second = priority(b);
    return first == second ? NaturalLess(a->name, b->name) : first < second;
  });
  auto next = members.begin();
  for (const Member*& place : ranked) {
    if (place == nullptr) place = *next++;
  }
  return ranked;
}

}  // namespace muster::rendezvous
