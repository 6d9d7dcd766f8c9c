// A client's connection to an Engine on the same loop.
#pragma once

#include <memory>

#include "memory/network.h"
#include "store/backend.h"

namespace muster::memory {

std::unique_ptr<core::Backend> MakeBackend(std::shared_ptr<Network> network, RoutePtr route);

}  // namespace muster::memory
