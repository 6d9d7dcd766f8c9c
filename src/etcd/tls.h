// The client's TLS files, checked before gRPC sees them.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "muster/etcd_client.h"

struct ssl_ctx_st;

namespace muster::etcd {

struct TlsMaterial {
  std::string ca{}, cert{}, key{};  // PEM.
  std::string server_name{};
  std::optional<TlsOptions> files{};      // Set if they can be read again, as a pipe cannot.
  std::shared_ptr<ssl_ctx_st> context{};  // The same, for OpenSSL.
};

// An error names the file and what is wrong with it.
absl::StatusOr<TlsMaterial> LoadTls(const TlsOptions& options);

// Its two halves. Only the first may block.
absl::StatusOr<TlsMaterial> ReadTls(const TlsOptions& options);
absl::StatusOr<TlsMaterial> CheckTls(const TlsOptions& options, TlsMaterial tls);

}  // namespace muster::etcd
