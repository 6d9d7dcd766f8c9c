// Whether a node hosts its job's embedded master, and where that listens.
#pragma once

#include <optional>

#include "embedded/node_link.h"
#include "io/host_port.h"
#include "muster/connect.h"

namespace muster {

struct Hosting {
  std::optional<HttpStoreServer> server;  // If this node hosts.
  embedded::NodeLink node;
};

// `options.connect.token` is the one that was chosen, or empty.
absl::StatusOr<Hosting> HostOrJoin(const core::HostPort& master, const std::string& directory,
                                   const JobStoreOptions& options);
absl::StatusOr<Hosting> HostOnFreePort(const JobStoreOptions& options);

}  // namespace muster
