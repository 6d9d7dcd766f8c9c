// etcd endpoints, as people type them.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::etcd {

struct Endpoint {
  std::string host{};  // In lower case, without brackets. Empty for a Unix socket.
  int port = 0;
  std::string path{};  // Of a Unix socket.
  bool tls = false;

  // The host is the name of SRV records, which give the real hosts and ports.
  bool IsSrv() const { return host.starts_with('_') && host.find("._tcp.") != std::string::npos; }
  std::string Name() const;    // For people.
  std::string Target() const;  // For gRPC, once `host` is an address.

  friend bool operator==(const Endpoint&, const Endpoint&) = default;
};

struct EndpointList {
  std::vector<Endpoint> endpoints{};  // Never empty, and without repeats.
  std::string directory{};
};

// `tls_by_default` decides for endpoints whose scheme does not. An error quotes the bad part.
absl::StatusOr<EndpointList> ParseEndpoints(const std::vector<std::string>& texts,
                                            bool tls_by_default);

}  // namespace muster::etcd
