// Shows that a launcher on this machine is gone with all its workers, long before its lease runs
// out. Nobody need then wait for that.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "base/fd.h"
#include "muster/master.h"

namespace muster::launch {

// Binds an abstract socket named by a launcher's id. The launcher and all its guards keep it open,
// so once the name is free, others on the machine know that its workers are gone.
absl::StatusOr<core::Fd> BindLauncherId(const std::string& id);

// For a node that is about to join: whether an older one has its name, but is gone with its
// workers.
bool IsNamesakeGone(const Store& store, const MasterOptions& node, const CallOptions& call);

}  // namespace muster::launch
