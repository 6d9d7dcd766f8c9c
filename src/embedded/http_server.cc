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
#include "embedded/paddle_routes.h"
#include "embedded/store_routes.h"
#include "embedded/token.h"
#include "embedded/users.h"
#include "http/address.h"
#include "http/listener.h"

namespace muster {
namespace http {
namespace {

// Revisions start from the time of day, so those of an earlier life, in a comparison or as a
// fencing token, never match the keys of this one.
Revision FirstRevision() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::max<Revision>(1, std::chrono::duration_cast<std::chrono::microseconds>(now).count());
}

bool IsHealthCheck(const Request& request) {
  return request.target() == kHealthTarget &&
         (request.method() == "GET" || request.method() == "HEAD");
}

// All that lives on the server's loop.
class Service final : public Routes {
 public:
  Service(Reactor& reactor, Socket socket, const HttpServerOptions& options)
      : token_(options.token),
        engine_(reactor.loop(), options.store, FirstRevision()),
        users_(reactor.loop(), engine_, options.job),
        marker_(reactor.loop(), LocalEndOf(socket)),
        store_(reactor.loop(), engine_, users_, marker_),
        paddle_(reactor.loop(), engine_),
        listener_(reactor, std::move(socket), *this, options.request_timeout) {}

  Users& users() { return users_; }

  std::optional<Response> Screen(const Request& request) override {
    if (token_.empty() || IsHealthCheck(request)) return std::nullopt;
    constexpr absl::string_view kScheme = "Bearer ";
    const absl::string_view field = core::ToAbsl(request.head.Field("authorization"));
    const bool bearer = absl::StartsWithIgnoreCase(field, kScheme);
    const absl::string_view given =
        bearer ? absl::StripLeadingAsciiWhitespace(field.substr(kScheme.size())) : "";
    if (given.size() == token_.size() &&
        CRYPTO_memcmp(given.data(), token_.data(), token_.size()) == 0) {
      return std::nullopt;
    }
    Response refusal = Refusal(
        kUnauthorized,
        absl::StrCat(bearer ? "the token is not this master's"
                            : "this master needs its token, as \"Authorization: Bearer TOKEN\"",
                     ". Set MUSTER_TOKEN to the master's, which by default is in "
                     "~/.config/muster/token on its machine; or start the master with --no-auth, "
                     "which Paddle's launcher needs"));
    refusal.fields = "WWW-Authenticate: Bearer\r\n";
    return refusal;
  }

  core::Pending Handle(Request request, Respond respond) override {
    if (request.target().starts_with(kReservedPrefix)) {
      return store_.Handle(request, std::move(respond));
    }
    Response response = IsHealthCheck(request) ? HealthResponse() : paddle_.Handle(request);
    if (response.code == kOk && IsPaddleJoin(request)) users_.Saw(Users::kPaddle);
    std::move(respond)(std::move(response));
    return {};
  }

 private:
  std::string token_;
  memory::Engine engine_;
  Users users_;
  LeaseMarker marker_;
  StoreRoutes store_;
  PaddleRoutes paddle_;
  Listener listener_;
};

// Takes the server's own URL too.
absl::StatusOr<HostPort> ParseListen(std::string_view text) {
  constexpr std::string_view kScheme = "http://";
  if (absl::StartsWithIgnoreCase(core::ToAbsl(text), core::ToAbsl(kScheme))) {
    text.remove_prefix(kScheme.size());
    if (text.ends_with('/')) text.remove_suffix(1);
  }
  if (text.find('/') != std::string_view::npos) {
    return absl::InvalidArgumentError(core::Quote(text) + " is not HOST:PORT or http://HOST:PORT");
  }
  return ParseHostPort(text);
}

absl::StatusOr<Socket> ListenOn(const HostPort& where) {
  const auto addresses = Resolve(where);
  if (!addresses.ok()) return addresses.status();
  for (const Address& address : *addresses) {
    if (address.IsLocal() || address.IsWildcard()) return Listen(address);
  }
  return absl::FailedPreconditionError(
      absl::StrCat("cannot listen on ", where.ToString(), ": this machine has no such address"));
}

absl::StatusOr<std::string> TokenFor(const HttpServerOptions& options, const Address& bound) {
  if (options.no_auth) {
    if (options.token.empty()) return "";
    return absl::InvalidArgumentError("set token or no_auth, not both");
  }
  absl::StatusOr<std::string> token = ChosenToken(options.token);
  return token.ok() && token->empty() && !bound.IsLoopback() ? HomeToken() : token;
}

void WarnAboutReach(const HostPort& asked, const Address& bound, bool has_token) {
  if (!bound.IsLoopback() && !has_token) {
    core::Log(LogLevel::kWarning,
              absl::StrCat("the master listens on ", bound.Numeric().ToString(),
                           " without a token: whoever can reach it can read and change every job"));
  }
  if (bound.IsLoopback() && !ParseNumeric(asked) &&
      !absl::StrContains(absl::AsciiStrToLower(asked.host), "localhost")) {
    core::Log(
        LogLevel::kWarning,
        absl::StrCat(core::Quote(asked.host), " is ", bound.Numeric().host,
                     " here, so other machines cannot reach the master: give its IP address"));
  }
}

}  // namespace
}  // namespace http

class HttpStoreServer::Impl {
 public:
  Impl(const http::Reactor::WithLoop& io, http::Socket socket, std::string url,
       const HttpServerOptions& options)
      : loop_(io.loop), url_(std::move(url)), token_(options.token) {
    loop_->Run([&] { service_.emplace(*io.reactor, std::move(socket), options); });
  }
  ~Impl() {
    loop_->Run([this] { service_.reset(); });
  }

  bool forked() const { return getpid() != pid_; }
  const std::string& url() const { return url_; }
  const std::string& token() const { return token_; }
  void EndJob() {
    loop_->Run([this] { service_->users().EndJob(); });
  }
  std::size_t CountUsers() {
    std::size_t users = 0;
    loop_->Run([&] { users = service_->users().CountPresent(); });
    return users;
  }

 private:
  const pid_t pid_ = getpid();
  std::shared_ptr<core::Loop> loop_;
  std::string url_;
  std::string token_;
  std::optional<http::Service> service_;
};

absl::StatusOr<HttpStoreServer> HttpStoreServer::Start(const HttpServerOptions& options) {
  const auto where = http::ParseListen(options.listen);
  if (!where.ok()) return core::WithContext(where.status(), "the address to listen on");
  if (options.request_timeout <= Duration::zero()) {
    return absl::InvalidArgumentError("request_timeout is not positive");
  }
  auto socket = http::ListenOn(*where);
  if (!socket.ok()) return socket.status();
  const auto io = http::Reactor::Start();
  if (!io.ok()) return io.status();

  const http::Address bound = http::LocalEndOf(*socket);
  absl::StatusOr<std::string> token = http::TokenFor(options, bound);
  if (!token.ok()) return token.status();
  HttpServerOptions settled = options;
  settled.token = *std::move(token);
  http::WarnAboutReach(*where, bound, !settled.token.empty());
  const http::HostPort shown{bound.IsWildcard() ? http::OutwardAddress() : where->host,
                             bound.Numeric().port};
  return HttpStoreServer(std::shared_ptr<Impl>(
      new Impl(*io, *std::move(socket), "http://" + shown.ToString(), settled), [](Impl* impl) {
        if (!impl->forked()) delete impl;
      }));
}

HttpStoreServer::HttpStoreServer(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
HttpStoreServer::HttpStoreServer(HttpStoreServer&& other) noexcept = default;
HttpStoreServer& HttpStoreServer::operator=(HttpStoreServer&& other) noexcept = default;
HttpStoreServer::~HttpStoreServer() = default;

std::string HttpStoreServer::url() const { return impl_ ? impl_->url() : ""; }

std::string HttpStoreServer::token() const { return impl_ ? impl_->token() : ""; }

absl::Status HttpStoreServer::Drain(const CallOptions& options) const {
  if (!impl_) return absl::FailedPreconditionError("the server was moved from");
  if (impl_->forked()) return core::ForkedError();
  impl_->EndJob();
  const auto now = std::chrono::steady_clock::now;
  const core::TimePoint deadline = core::Later(now(), options.timeout.value_or(kForever));
  core::TimePoint next_notice = now() + std::chrono::seconds(3);
  for (Duration pause{1};; pause = std::min(2 * pause, Duration(50))) {
    const std::size_t users = impl_->CountUsers();
    if (users == 0) return absl::OkStatus();
    const std::string what = absl::StrCat("the master at ", url(), " still has ", users,
                                          users == 1 ? " user" : " users");
    if (options.stop.stop_requested()) return core::WithContext(core::StoppedError(), what);
    if (now() >= deadline) return absl::DeadlineExceededError("timed out: " + what);
    if (now() >= next_notice) {
      core::Log(LogLevel::kInfo, what + "; serving until all are done");
      next_notice = now() + std::chrono::minutes(1);
    }
    std::this_thread::sleep_until(std::min(now() + pause, deadline));
  }
}

}  // namespace muster
