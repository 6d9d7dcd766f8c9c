// The dashboard's HTTP server. It reads jobs, and never writes.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "dashboard/cache.h"
#include "http/listener.h"

namespace muster::dashboard {

struct ServerOptions {
  // Unset: port 9479 on loopback, or a free one if that is taken.
  std::optional<std::string> listen{};
  // Empty: none on loopback, and beyond it the one in ~/.config/muster/token.
  std::string token{};
  bool no_auth = false;  // It goes before `token`, which the store may need all the same.
};

class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(const Source& source,
                                                       const ServerOptions& options);
  ~Server();

  const std::string& url() const { return url_; }

 private:
  Server(std::shared_ptr<core::Loop> loop, const Source& source, std::string url);

  std::shared_ptr<core::Loop> loop_;
  std::string url_;
  Cache all_jobs_, one_job_;
  http::Router router_;
  std::optional<http::Listener> listener_;
};

}  // namespace muster::dashboard
