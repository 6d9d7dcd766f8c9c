// A launcher that takes a name replaces the older node at once, but that one's workers may run on
// until its guards notice. This finds out for how long.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "base/fd.h"
#include "muster/master.h"

namespace muster::launch {

// Binds an abstract socket named by a launcher's id. The launcher and all its guards keep it open,
// so once the name is free, others on the machine know that its workers are gone.
absl::StatusOr<core::Fd> BindLauncherId(const std::string& id);

// For a node that is about to join: how long from then an older one of its name may have workers.
absl::StatusOr<Duration> TimeLeftToNamesake(const Store& store, const MasterOptions& node,
                                            const CallOptions& call);

}  // namespace muster::launch
