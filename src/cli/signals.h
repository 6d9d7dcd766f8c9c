// How signals stop the command.
#pragma once

#include <functional>
#include <stop_token>

#include "absl/status/status.h"
#include "muster/call.h"

namespace muster::cli {

// From now on SIGINT, SIGTERM and SIGHUP request a stop and interrupt the main thread's reads and
// writes. Another of them, a second or more later, ends the process at once. SIGPIPE is ignored.
absl::Status StopOnSignals();

std::stop_token StopToken();
// The signal that requested the stop, or 0.
int StopSignal();
// Returns once a stop is requested, or after `limit`.
void WaitForSignal(Duration limit);

// For a launcher. `body` runs on another thread, while the main one takes the signals and, as a
// container's first process, reaps the orphans. TERM, INT, HUP and QUIT request the stop, a second
// of them is passed on as SIGKILL, and a third ends the process, as does a SIGKILL that `pass_on`
// refuses. The first is passed on as itself, and so are USR1 and USR2.
absl::Status RunTakingSignals(const std::function<void()>& body,
                              const std::function<bool(int)>& pass_on);

// Whether the parent left a signal ignored, as nohup does.
bool IsIgnored(int signal);

}  // namespace muster::cli
