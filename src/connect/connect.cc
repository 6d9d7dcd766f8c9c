#include "muster/connect.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "core/text.h"

namespace muster {

absl::StatusOr<Store> Connect(std::string_view url, const ConnectOptions& options) {
  if (!absl::StartsWithIgnoreCase(absl::StripAsciiWhitespace(core::ToAbsl(url)), "etcd://")) {
    return absl::InvalidArgumentError("a store's URL begins with etcd://");
  }
  auto client = RetryingEtcdClient::Create({.endpoints = {std::string(url)},
                                            .retry = options.retry,
                                            .tls = options.tls,
                                            .user = options.user,
                                            .password = options.password});
  if (!client.ok()) return client.status();
  return Store(*std::move(client));
}

}  // namespace muster
