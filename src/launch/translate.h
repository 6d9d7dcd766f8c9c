#pragma once

#include "launch/given.h"

namespace muster::launch {

// Turns other launchers' settings, such as rdzv-endpoint or ips, into muster's.
absl::Status Translate(const Environment& env, Given& given);

}  // namespace muster::launch
