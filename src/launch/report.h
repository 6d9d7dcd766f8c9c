#pragma once

#include "muster/launcher.h"

namespace muster::launch {

// What every node makes of the record of a job that has ended.
LaunchResult ResultOf(const JobStatus& status);

// Lines about the failure that ended the latest round, if one did.
std::string UnsettledFailure(const JobStatus& status);

}  // namespace muster::launch
