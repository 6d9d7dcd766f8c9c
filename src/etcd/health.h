// Asks each endpoint how it is, over connections of its own.
#pragma once

#include <vector>

#include "etcd/backend.h"
#include "store/backend.h"

namespace muster::etcd {

// Never fails: an endpoint's trouble is in its entry.
core::Pending CheckHealth(core::Loop& loop, Queue& queue, const Settings& settings,
                          Duration timeout, core::Reply<std::vector<EndpointStatus>> reply);

}  // namespace muster::etcd
