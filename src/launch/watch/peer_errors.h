// Tells a worker that broke by itself from one that broke because a peer did.
#pragma once

#include <string>

#include "muster/container.h"

namespace muster::launch {

bool IsCausedByPeer(const ExitStatus& exit, const std::string& stderr_tail);

}  // namespace muster::launch
