// Checks what users pass in.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/master.h"

namespace muster::rendezvous {

// `what` is "the job id", say.
absl::Status CheckName(std::string_view what, std::string_view name);
absl::Status CheckValue(std::string_view value);

// Fills in the defaults, and turns `address` into 16 bytes that sort numerically.
absl::StatusOr<MasterOptions> Normalize(MasterOptions options);
absl::Status CheckSync(const MasterOptions& master, const SyncOptions& sync);

}  // namespace muster::rendezvous
