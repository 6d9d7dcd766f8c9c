// A store's URL, as people type it.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "io/host_port.h"

namespace muster {

struct StoreUrl {
  enum class Scheme { kEtcd, kHttp, kMemory };

  Scheme scheme = Scheme::kHttp;
  core::HostPort master{};  // For kHttp.
  std::string directory{};  // Not for kEtcd, whose client reads the whole URL itself.
};

absl::StatusOr<StoreUrl> ParseStoreUrl(std::string_view text);

// For a store of another kind.
struct ConnectOptions;
absl::Status CheckNoEtcdOptions(const ConnectOptions& options);

// Whether etcd's client would take this list, which may also be written as for etcdctl.
absl::Status CheckEtcdEndpoints(const std::string& list);

}  // namespace muster
