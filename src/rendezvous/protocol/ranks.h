// Who gets which rank.
#pragma once

#include "rendezvous/protocol/member_table.h"

namespace muster::rendezvous {

RanksByName RanksOf(const Roster& roster);

// Returns `members` by rank. No two of them may ask for the same one.
Members AssignRanks(Members members, RankOrder order, const RanksByName& previous);

}  // namespace muster::rendezvous
