#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <thread>
#include <utility>

#include "absl/random/random.h"
#include "base/log.h"
#include "base/status.h"
#include "connect/url.h"
#include "embedded/http_backend.h"
#include "embedded/token.h"
#include "http/dialer.h"
#include "muster/connect.h"
#include "muster/errors.h"

namespace muster {
namespace {

using Addresses = std::vector<http::Address>;
using Hosting = std::optional<HttpStoreServer>;
using Clock = std::chrono::steady_clock;

constexpr Duration kLongestPause{200};  // Between tries for the port.

absl::StatusOr<HttpStoreServer> StartMaster(const http::HostPort& where,
                                            const JobStoreOptions& options) {
  HttpServerOptions server{.listen = where.ToString(),
                           .token = options.no_auth ? "" : options.connect.token,
                           .job = options.job,
                           .no_auth = options.no_auth};
  absl::StatusOr<HttpStoreServer> started = HttpStoreServer::Start(server);
  if (!options.alone || !absl::IsUnauthenticated(started.status())) return started;
  // No other node needs the token, so a job of one runs without a home folder to keep it in.
  const absl::StatusOr<std::string> fresh = embedded::FreshToken();
  if (!fresh.ok()) return fresh.status();
  server.token = *fresh;
  return HttpStoreServer::Start(server);
}

// With a fresh token unless one is given: whoever is told the port can be told that too.
absl::StatusOr<HttpStoreServer> StartOnFreePort(const JobStoreOptions& options) {
  absl::StatusOr<std::string> token = options.no_auth ? "" : options.connect.token;
  if (token->empty() && !options.no_auth) token = embedded::FreshToken();
  if (!token.ok()) return token.status();
  std::string host = options.listen_host.empty() ? http::OutwardAddress() : options.listen_host;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return HttpStoreServer::Start(
      {.listen = http::HostPort{host, 0}.ToString(), .token = *token, .no_auth = options.no_auth});
}

// As Connect, and it tells the master its job.
absl::StatusOr<Store> ConnectAsNode(const StoreUrl& url, const JobStoreOptions& options) {
  return embedded::MakeHttpStore(url.master, url.directory, options.connect.token,
                                 options.connect.retry, options.job);
}

// OK once this node has no reason to host: a master has let it in, or something has given an answer
// that the job's first request will get too, and report.
absl::Status Knock(const Store& store, const JobStoreOptions& options, core::TimePoint deadline) {
  if (options.job.empty()) return absl::OkStatus();
  CallOptions once = options.call;
  once.timeout = std::max(core::Elapsed(Clock::now(), deadline), kLongestPause);
  once.retry = RetryPolicy::Fixed(1, Duration::zero());
  const absl::Status answer = store.Get("-", {.call = once}).status();
  return IsUnreachable(answer) || absl::IsCancelled(answer) ? answer : absl::OkStatus();
}

absl::StatusOr<Hosting> HostIfOurs(const http::HostPort& master, const Store& store,
                                   const JobStoreOptions& options) {
  const core::TimePoint deadline =
      core::Later(Clock::now(), options.call.timeout.value_or(options.connect.retry.total_timeout));
  // Until the name is known, nobody can tell who hosts.
  absl::StatusOr<Addresses> addresses = http::AwaitAddresses(master, deadline, options.call.stop);
  if (absl::IsCancelled(addresses.status())) return addresses.status();
  if (!addresses.ok()) {
    return core::MarkUnreachable(
        absl::DeadlineExceededError("timed out: " + core::MessageOf(addresses.status())));
  }
  if (std::any_of(addresses->begin(), addresses->end(), std::mem_fn(&http::Address::IsWildcard))) {
    return absl::InvalidArgumentError("the master's address " + master.ToString() +
                                      " is a wildcard, which names no node: give the host's own");
  }
  std::erase_if(*addresses, [](const http::Address& address) { return !address.IsLocal(); });
  if (addresses->empty()) return Hosting();

  // The port is the lock. Linux may refuse both of two that listen at the same instant, so the
  // first tries are quick, quiet and out of step.
  constexpr int kQuickTries = 10;
  absl::BitGen random;
  core::LogThrottle log;
  for (std::int64_t tries = 1;; ++tries) {
    absl::Status busy;
    if (std::any_of(addresses->begin(), addresses->end(), http::Answers)) {
      busy = Knock(store, options, deadline);
      if (busy.ok()) return Hosting();
    } else {
      auto server = StartMaster(master, options);
      if (server.ok()) return Hosting(*std::move(server));
      if (!absl::IsAlreadyExists(server.status())) return server.status();
      busy = server.status();
    }
    if (options.call.stop.stop_requested()) return core::StoppedError();
    const std::string trouble = "port in use: " + core::MessageOf(busy);
    const bool quick = tries < kQuickTries;
    if (Clock::now() >= deadline) {
      return core::MarkUnreachable(absl::DeadlineExceededError("timed out: " + trouble));
    }
    if (!quick) log.Log(Clock::now(), LogLevel::kWarning, trouble + "; retrying");
    const std::chrono::microseconds longest = quick ? kLongestPause / 20 : kLongestPause;
    std::this_thread::sleep_for(longest * absl::Uniform(random, 0.02, 1.0));
  }
}

}  // namespace

absl::StatusOr<JobStore> JobStore::Open(const JobStoreOptions& options) {
  JobStoreOptions node = options;
  if (node.url.empty() && node.alone) node.url = "memory://";
  // Otherwise an unset variable would leave every node waiting on a master of its own.
  if (node.url.empty() && !node.first_node) {
    return absl::InvalidArgumentError("no store is named: set url, alone or first_node");
  }
  std::string& token = node.connect.token;
  const absl::StatusOr<StoreUrl> named = ParseStoreUrl(node.url);
  const bool names_master = named.ok() && named->scheme == StoreUrl::Scheme::kHttp;
  if (names_master || node.url.empty()) {
    // Once for the client and the server, since its file may be a pipe.
    absl::StatusOr<std::string> chosen = embedded::ChosenToken(token);
    if (!chosen.ok()) return chosen.status();
    token = *std::move(chosen);
  }
  Hosting server;
  if (node.url.empty()) {
    absl::StatusOr<HttpStoreServer> started = StartOnFreePort(node);
    if (!started.ok()) return started.status();
    server = *std::move(started);
    node.url = server->url();
    token = server->token();
  }
  absl::StatusOr<Store> store = Connect(node.url, node.connect);
  if (!store.ok()) return store.status();
  if (named.ok() && named->scheme == StoreUrl::Scheme::kMemory && !node.alone) {
    return absl::InvalidArgumentError("other nodes cannot reach memory://, so it suits only one");
  }
  if (names_master) {
    if (!node.job.empty()) store = ConnectAsNode(*named, node);
    if (!store.ok()) return store.status();
    absl::StatusOr<Hosting> hosting = HostIfOurs(named->master, *store, node);
    if (!hosting.ok()) return hosting.status();
    server = *std::move(hosting);
    if (server && server->token() != token) {
      token = server->token();
      store = ConnectAsNode(*named, node);
      if (!store.ok()) return store.status();
    }
  }
  if (server) core::Log(LogLevel::kInfo, "hosting the master at " + server->url());
  return JobStore(*std::move(store), std::move(node.url), std::move(token), std::move(server));
}

JobStore::JobStore(Store store, std::string url, std::string token, Hosting server)
    : server_(std::move(server)),
      store_(std::move(store)),
      url_(std::move(url)),
      token_(std::move(token)) {}

absl::Status JobStore::Close(const CallOptions& options) {
  store_.Close();
  return server_ ? server_->Drain(options) : absl::OkStatus();
}

}  // namespace muster
