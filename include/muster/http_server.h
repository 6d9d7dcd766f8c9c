// The embedded master: an in-memory store, served over HTTP. It has no disk, replication or TLS, so
// it is for trusted networks. Clients reach it with Connect.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "muster/call.h"
#include "muster/memory_store.h"

namespace muster {

struct HttpServerOptions {
  // "host:port" or "[v6]:port", and nowhere else; required. Port 0 is any free one. It may begin
  // with "http://".
  std::string listen{};
  // Every route but GET /healthy needs it. Visible ASCII, 1,024 bytes at most. If empty, it comes
  // from MUSTER_TOKEN or MUSTER_TOKEN_FILE. Without those, a server on loopback has none, and any
  // other takes the one in ~/.config/muster/token, which it makes if need be.
  std::string token{};
  MemoryStoreOptions store{};
  // How long a connection may stay idle, take to send a request, or leave a reply unread.
  Duration request_timeout{30'000};
  // For JobStore, which sets it: a node of this job hosts the server. Nodes that may belong on the
  // next server at this address are then told to try again.
  std::string job{};
  bool no_auth = false;  // Serve whoever can reach it, with no token. `token` must be empty.
  // For all requests and replies together. Past it a caller waits, or is told to try again, but
  // heartbeats go on. One request and one reply may pass it, however large they are.
  std::size_t max_bytes_in_flight = std::size_t{128} << 20;
  bool trust_loopback = false;  // A client that connects from a loopback address needs no token.
};

// Serves on one thread of its own, however many clients wait. Thread-safe.
class HttpStoreServer {
 public:
  // AlreadyExists if the port is in use, FailedPrecondition if the address is not this machine's,
  // Unavailable if its name cannot be resolved, Unauthenticated if it needs a token and can get
  // none, and InvalidArgument for a bad option.
  //
  // If holders may still trust the leases of an earlier server at this address, this one grants
  // none until those have run out, and its clients retry.
  static absl::StatusOr<HttpStoreServer> Start(const HttpServerOptions& options);

  HttpStoreServer(HttpStoreServer&& other) noexcept;
  HttpStoreServer& operator=(HttpStoreServer&& other) noexcept;
  // Stops, and the store is gone. Drain first to let the clients finish. With `job` set, it takes a
  // quarter of a second to tell the nodes that are still there.
  ~HttpStoreServer();

  // "http://host:port", with the port that was bound. For a wildcard, the host is an address that
  // other machines can use.
  std::string url() const;
  // Empty if it needs none.
  std::string token() const;

  // Waits until every client is done: it has called Close, or it has no connection, no lease and
  // has asked nothing for two seconds. A request that is neither muster's nor part of a Paddle
  // job's joining does not count. It fails with DeadlineExceeded or Cancelled if `options` ends the
  // wait first. Either way the server goes on serving.
  absl::Status Drain(const CallOptions& options = {}) const;

 private:
  class Impl;
  explicit HttpStoreServer(std::shared_ptr<Impl> impl);

  std::shared_ptr<Impl> impl_;
};

}  // namespace muster
