// Opens a store by its URL.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/etcd_client.h"
#include "muster/store.h"

namespace muster {

struct ConnectOptions {
  RetryPolicy retry{};
  std::optional<TlsOptions> tls{};
  std::string user{};
  std::string password{};
};

// "etcd://a:2379,b:2379[/directory]" is an etcd cluster. It does not dial, so it fails only on a
// bad URL or options.
absl::StatusOr<Store> Connect(std::string_view url, const ConnectOptions& options = {});

}  // namespace muster
