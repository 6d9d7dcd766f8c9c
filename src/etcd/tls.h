// The client's TLS files, read once and checked before gRPC sees them.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "muster/etcd_client.h"

struct ssl_ctx_st;

namespace muster::etcd {

struct TlsMaterial {
  std::string ca{}, cert{}, key{};  // PEM.
  std::string server_name{};
  std::shared_ptr<ssl_ctx_st> context{};  // The same, for OpenSSL.
};

// An error names the file and what is wrong with it.
absl::StatusOr<TlsMaterial> LoadTls(const TlsOptions& options);

}  // namespace muster::etcd
