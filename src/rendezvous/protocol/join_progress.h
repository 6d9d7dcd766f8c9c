// Who has come to a round that is forming, and who has not.
#pragma once

#include <string>
#include <vector>

#include "muster/master.h"
#include "rendezvous/protocol/member_table.h"
#include "rendezvous/protocol/ranks.h"

namespace muster::rendezvous {

// `earlier` is the last count for the same round, if any; it tells who has gone since.
Progress CountArrivals(const MasterOptions& options, const Members& applicants,
                       const RanksByName& last_round, const Progress& earlier);

// Applies this node's own expected names, where the coordinator's count lists everyone.
Progress WithExpected(Progress progress, const std::vector<std::string>& expected);

// For the error at a deadline.
std::string DescribeShortfall(const Progress& progress);

}  // namespace muster::rendezvous
