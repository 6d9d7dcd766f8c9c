// A client's connection to an Engine on the same loop.
#pragma once

#include <memory>

#include "core/backend.h"
#include "memory/network.h"

namespace muster::memory {

std::unique_ptr<core::Backend> MakeBackend(std::shared_ptr<Network> network, RoutePtr route);

}  // namespace muster::memory
