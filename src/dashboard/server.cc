#include "dashboard/server.h"

#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "dashboard/access.h"
#include "dashboard/routes.h"
#include "embedded/token.h"
#include "http/address.h"
#include "http/listen.h"

namespace muster::dashboard {
namespace {

constexpr int kDefaultPort = 9479;

absl::StatusOr<std::string> TokenFor(const ServerOptions& options, const http::Address& bound) {
  if (bound.IsLoopback()) return options.no_auth ? "" : options.token;
  if (!options.no_auth) return options.token.empty() ? embedded::HomeToken() : options.token;
  core::Log(LogLevel::kWarning, "the dashboard listens on " + bound.Numeric().ToString() +
                                    " without a token: whoever can reach it can read every job");
  return "";
}

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Source& source,
                                                      const ServerOptions& options) {
  const auto where = options.listen ? http::ParseListenAddress(*options.listen)
                                    : core::HostPort{"127.0.0.1", kDefaultPort};
  if (!where.ok()) return core::WithContext(where.status(), "the address to listen on");
  absl::StatusOr<core::Fd> socket = http::ListenOn(*where);
  if (!options.listen && absl::IsAlreadyExists(socket.status())) {
    core::Log(LogLevel::kWarning, where->ToString() + " is in use, so another port is taken");
    socket = http::ListenOn({where->host, 0});
  }
  if (!socket.ok()) return socket.status();
  const http::Address bound = http::LocalEndOf(*socket);
  const absl::StatusOr<std::string> token = TokenFor(options, bound);
  if (!token.ok()) return token.status();
  const auto io = http::Reactor::Start();
  if (!io.ok()) return io.status();

  const core::HostPort shown{bound.IsWildcard() ? http::OutwardAddress() : where->host,
                             bound.Numeric().port};
  std::unique_ptr<Server> server(new Server(io->loop, source, "http://" + shown.ToString()));
  for (Cache* cache : {&server->all_jobs_, &server->one_job_}) {
    if (absl::Status started = cache->Start(); !started.ok()) return started;
  }
  const AccessRule rule{*token, bound.IsLoopback(), where->host};
  io->loop->Run([&] {
    server->listener_.emplace(*io->reactor, *std::move(socket), server->router_,
                              http::ListenerOptions{.screen = std::bind_front(CheckAccess, rule),
                                                    .fields = kSafetyFields});
  });
  return server;
}

Server::Server(std::shared_ptr<core::Loop> loop, const Source& source, std::string url)
    : loop_(std::move(loop)),
      url_(std::move(url)),
      all_jobs_(*loop_, source),
      one_job_(*loop_, source) {
  AddRoutes(router_, all_jobs_, one_job_);
}

Server::~Server() {
  loop_->Run([this] { listener_.reset(); });
}

}  // namespace muster::dashboard
