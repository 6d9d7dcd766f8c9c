// Who gets which rank.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "rendezvous/floor.h"

namespace muster::rendezvous {

using RanksByName = std::map<std::string, int>;

RanksByName RanksOf(const Roster& roster);

// Returns `members` by rank. No two of them may ask for the same one.
std::vector<const Member*> AssignRanks(std::vector<const Member*> members, RankOrder order,
                                       const RanksByName& previous);

}  // namespace muster::rendezvous
