// How a job ended, as its launchers tell it.
#pragma once

#include <stop_token>

#include "launch/joiner.h"
#include "muster/launcher.h"

namespace muster::launch {

// What every node, and `muster wait`, makes of the record of a job that has ended.
LaunchResult ResultOf(const JobStatus& status);

// The first few, for people.
std::string StacksText(const std::vector<StackGroup>& stacks);

// `why` is the timeout of a join, or else what this node was told of the job's end, which has to do
// if the record is gone or reused.
absl::StatusOr<LaunchResult> ReadResult(const Master& master, const Joiner& joiner,
                                        const absl::Status& why, const std::stop_token& stop);

}  // namespace muster::launch
