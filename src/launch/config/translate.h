#pragma once

#include "launch/config/raw_settings.h"

namespace muster::launch {

// Turns other launchers' settings, such as rdzv-endpoint or ips, into muster's.
absl::Status Translate(const Environment& env, RawSettings& raw);

}  // namespace muster::launch
