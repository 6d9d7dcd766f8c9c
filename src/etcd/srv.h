// Finds endpoints in the DNS's SRV records.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "etcd/endpoints.h"

namespace muster::etcd {

// At least one target, each with TLS if `name` has it, or Unavailable. Priorities and weights are
// ignored, as by etcdctl. It may block, and cannot be interrupted.
absl::StatusOr<std::vector<Endpoint>> LookUpSrv(const Endpoint& name);

}  // namespace muster::etcd
