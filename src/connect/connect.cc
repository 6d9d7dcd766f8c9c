#include "muster/connect.h"

#include <utility>

#include "connect/url.h"
#include "embedded/http_backend.h"
#include "muster/memory_store.h"
#include "store/access.h"

namespace muster {

absl::Status CheckNoEtcdOptions(const ConnectOptions& options) {
  if (options.tls || !options.user.empty() || !options.password.empty()) {
    return absl::InvalidArgumentError(
        "TLS and login are only for a store that begins with etcd://");
  }
  return absl::OkStatus();
}

absl::StatusOr<Store> Connect(std::string_view url, const ConnectOptions& options) {
  using Scheme = StoreUrl::Scheme;
  const auto parsed = ParseStoreUrl(url);
  if (!parsed.ok()) return parsed.status();
  if (parsed->scheme == Scheme::kEtcd) {
    auto client = RetryingEtcdClient::Create({.endpoints = {std::string(url)},
                                              .retry = options.retry,
                                              .tls = options.tls,
                                              .user = options.user,
                                              .password = options.password});
    if (!client.ok()) return client.status();
    return Store(*std::move(client));
  }
  if (absl::Status plain = CheckNoEtcdOptions(options); !plain.ok()) return plain;
  if (parsed->scheme == Scheme::kHttp) {
    return embedded::MakeHttpStore(parsed->master, parsed->directory, options.token, options.retry);
  }
  const absl::StatusOr<Store> store = MakeMemoryStore().WithRetry(options.retry);
  if (!store.ok()) return store.status();
  return core::Access::MakeStore(core::Access::ConnectionOf(*store),
                                 core::View().WithUrlDirectory(parsed->directory), options.retry);
}

}  // namespace muster
