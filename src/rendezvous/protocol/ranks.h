// Who gets which rank.
#pragma once

#include <span>

#include "rendezvous/protocol/member_table.h"

namespace muster::rendezvous {

// `last_round`, in which each node that is not among `nodes` has passed its rank on to the nearest
// newcomer. `topology` is that of the last round, by rank.
RanksByName WithHolesFilled(RanksByName last_round, std::span<const std::string> topology,
                            const Members& nodes);

RanksByName RanksOf(const Roster& roster);

// Returns `members` by rank. No two of them may ask for the same one.
Members AssignRanks(Members members, RankOrder order, const RanksByName& previous);

}  // namespace muster::rendezvous
