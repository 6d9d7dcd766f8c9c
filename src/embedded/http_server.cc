#include "muster/http_server.h"

#include <openssl/crypto.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "embedded/lease_marker.h"
#include "embedded/node_calls.h"
#include "embedded/node_routes.h"
#include "embedded/paddle_routes.h"
#include "embedded/store_routes.h"
#include "embedded/token.h"
#include "embedded/users.h"
#include "http/address.h"
#include "http/listen.h"
#include "http/listener.h"

namespace muster {
namespace embedded {
namespace {

// Revisions start from the time of day, so those of an earlier life, in a comparison or as a
// fencing token, never match the keys of this one.
Revision FirstRevision() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::max<Revision>(1, std::chrono::duration_cast<std::chrono::microseconds>(now).count());
}

std::optional<http::Response> CheckToken(const HttpServerOptions& options,
                                         const http::Request& request) {
  const std::string& token = options.token;
  if (options.trust_loopback && request.from_loopback) return std::nullopt;
  const bool reads = request.method() == "GET" || request.method() == "HEAD";
  if (token.empty() || (reads && request.target() == kHealthTarget)) return std::nullopt;
  absl::string_view given = core::ToAbsl(request.head.Field("authorization"));
  constexpr absl::string_view kScheme = "Bearer ";
  const bool bearer = absl::StartsWithIgnoreCase(given, kScheme);
  given = bearer ? absl::StripLeadingAsciiWhitespace(given.substr(kScheme.size())) : "";
  if (given.size() == token.size() &&
      CRYPTO_memcmp(given.data(), token.data(), token.size()) == 0) {
    return std::nullopt;
  }
  return http::Refusal(
      http::kUnauthorized,
      absl::StrCat(bearer ? "the token is not this master's"
                          : "this master needs its token, as \"Authorization: Bearer TOKEN\"",
                   ". Set MUSTER_TOKEN to the master's, which by default is in "
                   "~/.config/muster/token on its machine; or start the master with --no-auth, "
                   "which Paddle's launcher needs"),
      "WWW-Authenticate: Bearer");
}

// All that lives on the server's loop.
struct Service {
  Service(http::Reactor& reactor, core::Fd socket, const HttpServerOptions& options)
      : engine(reactor.loop(), options.store, FirstRevision()),
        users(reactor.loop(), engine, options.job),
        marker(reactor.loop(), http::LocalEndOf(socket)),
        torch(reactor),
        nodes(router, reactor.loop(), engine, users, torch),
        store(router, reactor.loop(), engine, users, marker),
        paddle(router, reactor.loop(), engine, users),
        listener(reactor, std::move(socket), router,
                 {.timeout = options.request_timeout,
                  .screen = std::bind_front(CheckToken, options),
                  .max_bytes_in_flight = options.max_bytes_in_flight,
                  .fields = options.job.empty() ? "" : absl::StrCat(kHostedField, ": 1\r\n"),
                  .other = &torch}) {}

  http::Router router;
  memory::Engine engine;
  Users users;
  LeaseMarker marker;
  TorchServer torch;
  NodeRoutes nodes;
  StoreRoutes store;
  PaddleRoutes paddle;
  http::Listener listener;
};

// Takes the server's own URL too.
absl::StatusOr<core::HostPort> ParseListen(std::string_view text) {
  constexpr std::string_view kScheme = "http://";
  if (absl::StartsWithIgnoreCase(core::ToAbsl(text), core::ToAbsl(kScheme))) {
    text.remove_prefix(kScheme.size());
    if (text.ends_with('/')) text.remove_suffix(1);
  }
  if (text.find('/') != std::string_view::npos) {
    return absl::InvalidArgumentError(core::Quote(text) + " is not HOST:PORT or http://HOST:PORT");
  }
  return http::ParseListenAddress(text);
}

absl::StatusOr<std::string> TokenFor(const HttpServerOptions& options, const http::Address& bound) {
  if (options.no_auth) {
    if (options.token.empty()) return "";
    return absl::InvalidArgumentError("set token or no_auth, not both");
  }
  absl::StatusOr<std::string> token = ChosenToken(options.token);
  return token.ok() && token->empty() && !bound.IsLoopback() ? HomeToken() : token;
}

void WarnAboutReach(const core::HostPort& asked, const http::Address& bound, bool has_token) {
  if (!bound.IsLoopback() && !has_token) {
    core::Log(LogLevel::kWarning,
              absl::StrCat("the master listens on ", bound.Numeric().ToString(),
                           " without a token: whoever can reach it can read and change every job"));
  }
  if (bound.IsLoopback() && !http::ParseNumeric(asked) &&
      !absl::StrContains(absl::AsciiStrToLower(asked.host), "localhost")) {
    core::Log(
        LogLevel::kWarning,
        absl::StrCat(core::Quote(asked.host), " is ", bound.Numeric().host,
                     " here, so other machines cannot reach the master: give its IP address"));
  }
}

}  // namespace
}  // namespace embedded

class HttpStoreServer::Impl {
 public:
  // Nodes that are still here learn why. Each has a poll waiting, or is about to send one.
  ~Impl() {
    constexpr Duration kFarewell{250};
    bool tell = false;
    loop->Run([&] {
      service->users.CountPresent();
      tell = hosted && service->users.HasNodes();
      if (!tell) return;
      service->listener.RefuseAll(http::Refusal(
          http::kUnavailable, absl::StrCat("has stopped: the node that hosts it ", why_stopped),
          absl::StrCat(embedded::kStoppedField, ": 1")));
    });
    if (tell) std::this_thread::sleep_for(kFarewell);
    loop->Run([this] { service.reset(); });
  }
  bool forked() const { return getpid() != pid; }

  std::shared_ptr<core::Loop> loop;
  std::string url;
  std::string token;
  bool hosted;                            // By a node of a job.
  const char* why_stopped = "has ended";  // On the loop.
  pid_t pid = getpid();
  std::optional<embedded::Service> service{};
};

absl::StatusOr<HttpStoreServer> HttpStoreServer::Start(const HttpServerOptions& options) {
  const auto where = embedded::ParseListen(options.listen);
  if (!where.ok()) return core::WithContext(where.status(), "the address to listen on");
  if (options.request_timeout <= Duration::zero()) {
    return absl::InvalidArgumentError("request_timeout is not positive");
  }
  if (options.max_bytes_in_flight < 2)
    return absl::InvalidArgumentError("max_bytes_in_flight is below 2");
  auto socket = http::ListenOn(*where);
  if (!socket.ok()) return socket.status();
  const auto io = http::Reactor::Start();
  if (!io.ok()) return io.status();

  const http::Address bound = http::LocalEndOf(*socket);
  absl::StatusOr<std::string> token = embedded::TokenFor(options, bound);
  if (!token.ok()) return token.status();
  HttpServerOptions settled = options;
  settled.token = *std::move(token);
  embedded::WarnAboutReach(*where, bound, !settled.token.empty());
  const core::HostPort shown{bound.IsWildcard() ? http::OutwardAddress() : where->host,
                             bound.Numeric().port};
  std::shared_ptr<Impl> impl(
      new Impl{io->loop, "http://" + shown.ToString(), settled.token, !options.job.empty()},
      [](Impl* done) {
        if (!done->forked()) delete done;
      });
  io->loop->Run([&] { impl->service.emplace(*io->reactor, *std::move(socket), settled); });
  return HttpStoreServer(std::move(impl));
}

HttpStoreServer::HttpStoreServer(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
HttpStoreServer::HttpStoreServer(HttpStoreServer&& other) noexcept = default;
HttpStoreServer& HttpStoreServer::operator=(HttpStoreServer&& other) noexcept = default;
HttpStoreServer::~HttpStoreServer() = default;

std::string HttpStoreServer::url() const { return impl_ ? impl_->url : ""; }

std::string HttpStoreServer::token() const { return impl_ ? impl_->token : ""; }

absl::Status HttpStoreServer::Drain(const CallOptions& options) const {
  if (!impl_) return absl::FailedPreconditionError("the server was moved from");
  if (impl_->forked()) return core::ForkedError();
  impl_->loop->Run([this] { impl_->service->users.EndHostsJob(); });
  const auto now = std::chrono::steady_clock::now;
  const core::TimePoint deadline = core::Later(now(), options.timeout.value_or(kForever));
  core::TimePoint next_notice = now() + std::chrono::seconds(3);
  for (Duration pause{1};; pause = std::min(2 * pause, Duration(50))) {
    std::size_t users = 0;
    impl_->loop->Run([&] { users = impl_->service->users.CountPresent(); });
    if (users == 0) return absl::OkStatus();
    const std::string what = absl::StrCat("the master at ", url(), " still has ", users,
                                          users == 1 ? " user" : " users");
    const bool stopped = options.stop.stop_requested();
    if (stopped || now() >= deadline) {
      impl_->loop->Run([&] { impl_->why_stopped = stopped ? "was told to stop" : "timed out"; });
      return stopped ? core::WithContext(core::StoppedError(), what)
                     : absl::DeadlineExceededError("timed out: " + what);
    }
    if (now() >= next_notice) {
      core::Log(LogLevel::kInfo, what + "; serving until all are done");
      next_notice = now() + std::chrono::minutes(1);
    }
    std::this_thread::sleep_until(std::min(now() + pause, deadline));
  }
}

}  // namespace muster
