// What the commands that may host the embedded master share.
#pragma once

#include <string_view>

#include "base/arguments.h"
#include "muster/connect.h"

namespace muster::cli {

// A master needs two or three descriptors for each node, and the usual soft limit is 1,024.
void RaiseDescriptorLimit();

// Writes to stderr, and not to the log, how to start `command` on the other nodes. It says
// where the token is, and does not show it.
void ShowJoinCommand(const JobStore& job_store, std::string_view command,
                     const core::Arguments& arguments, bool token_is_in_home);

}  // namespace muster::cli
