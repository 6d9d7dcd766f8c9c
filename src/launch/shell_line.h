// Runs a command that the user gave a launcher, such as the node check.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "muster/launcher.h"

namespace muster::launch {

// `call` has a timeout. The error reads "failed with exit code 1" or the like, and ends with the
// command's last words.
absl::Status RunShellLine(const LaunchOptions& options, const std::string& line,
                          const std::string& input, const CallOptions& call);

}  // namespace muster::launch
