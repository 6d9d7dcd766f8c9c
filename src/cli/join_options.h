// The options of the commands that join a job.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "cli/command.h"
#include "muster/master.h"

namespace muster::cli {

struct JoinRequest {
  MasterOptions master{};
  SyncOptions sync{};
};

std::vector<Option> JoinOptions();
absl::StatusOr<JoinRequest> ParseJoinOptions(const Invocation& invocation);

}  // namespace muster::cli
