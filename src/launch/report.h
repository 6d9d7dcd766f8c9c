#pragma once

#include "muster/launcher.h"

namespace muster::launch {

// What every node makes of the record of a job that has ended.
LaunchResult ResultOf(const JobStatus& status);

}  // namespace muster::launch
