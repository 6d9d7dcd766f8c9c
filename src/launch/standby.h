// The launcher's side of a standby: a worker's command that is started early, imports its
// libraries, and then waits. python/_muster_standby.py is the other side.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "muster/launcher.h"

namespace muster::launch {

// A command that did not wait would run with no rank. So this tries its interpreter, with no
// script.
absl::Status CheckPreload(const LaunchOptions& options);

// The line that tells a standby, which was started with `from`, to run the script with `to`.
std::string StandbyOrders(const Environment& from, const Environment& to);

}  // namespace muster::launch
