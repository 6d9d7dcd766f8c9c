// Asks each endpoint how it is, over connections of its own.
#pragma once

#include <vector>

#include "etcd/rpc_client.h"
#include "store/backend.h"

namespace muster::etcd {

// Never fails: an endpoint's trouble is in its entry.
core::Pending CheckHealth(RpcClient& client, Duration timeout,
                          core::Reply<std::vector<EndpointStatus>> reply);
// The same for one endpoint, which need not be among the client's.
core::Pending CheckEndpoint(RpcClient& client, const Endpoint& endpoint, Duration timeout,
                            absl::AnyInvocable<void(EndpointStatus) &&> done);

}  // namespace muster::etcd
