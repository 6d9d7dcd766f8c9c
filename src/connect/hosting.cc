#include "connect/hosting.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/random/random.h"
#include "absl/strings/match.h"
#include "base/log.h"
#include "base/status.h"
#include "connect/url.h"
#include "embedded/token.h"
#include "http/dialer.h"
#include "muster/errors.h"

namespace muster {
namespace {

using Addresses = std::vector<http::Address>;
using Clock = std::chrono::steady_clock;

constexpr Duration kLongestPause{200};  // Between tries for the port.
// A node that is told to host does not wait for its name, which may need the master to be up.
constexpr Duration kBriefLookup{2'000};

// Where a node would host.
struct Site {
  core::HostPort dial;  // How it reaches that port itself.
  Addresses own;        // What `dial` comes to.
  // It listens on every address, since the other nodes know this one by another.
  bool everywhere = false;
  bool loopback = false;  // The address that was given is loopback here.
};

// Nothing if the master is another node's to host.
std::optional<Site> SiteFor(const core::HostPort& master, Addresses addresses,
                            const JobStoreOptions& options) {
  std::erase_if(addresses, [](const http::Address& address) { return !address.IsLocal(); });
  if (!options.host.value_or(!addresses.empty())) return std::nullopt;
  if (addresses.empty()) {
    const core::HostPort loopback{"127.0.0.1", master.port};
    return Site{loopback, {*http::ParseNumeric(loopback)}, /*everywhere=*/true};
  }
  // Resolve puts loopback last. Debian makes a machine's own name 127.0.1.1.
  const bool loopback = addresses.front().IsLoopback();
  const bool numeric = http::ParseNumeric(master).has_value();
  const bool says_loopback = numeric || absl::EqualsIgnoreCase(master.host, "localhost");
  const bool keep_private =
      options.alone || (numeric && !options.host) || (says_loopback && options.no_auth);
  return Site{master, std::move(addresses), loopback && !keep_private, loopback};
}

absl::StatusOr<HttpStoreServer> StartMaster(const Site& site, const JobStoreOptions& options) {
  HttpServerOptions server{.listen = site.dial.ToString(),
                           .token = options.no_auth ? "" : options.connect.token,
                           .job = options.job,
                           .no_auth = options.no_auth};
  // Nodes on this machine that were given a loopback address need a token only if one was chosen.
  server.trust_loopback = site.everywhere && site.loopback && server.token.empty();
  const auto start = [&] {
    if (!site.everywhere) return HttpStoreServer::Start(server);
    server.listen = core::HostPort{"::", site.dial.port}.ToString();
    absl::StatusOr<HttpStoreServer> both = HttpStoreServer::Start(server);
    if (!absl::IsFailedPrecondition(both.status())) return both;
    server.listen = core::HostPort{"0.0.0.0", site.dial.port}.ToString();  // There is no IPv6.
    return HttpStoreServer::Start(server);
  };
  absl::StatusOr<HttpStoreServer> started = start();
  if (!absl::IsUnauthenticated(started.status()) || !(options.alone || server.trust_loopback))
    return started;
  // A job on one machine runs without a home folder to keep a token in.
  const absl::StatusOr<std::string> fresh = embedded::FreshToken();
  if (!fresh.ok()) return fresh.status();
  server.token = *fresh;
  return start();
}

absl::StatusOr<embedded::NodeLink> Link(const core::HostPort& master, const std::string& directory,
                                        const JobStoreOptions& options) {
  return embedded::NodeLink::Create(master, directory,
                                    {options.connect.token, options.connect.retry, options.job,
                                     options.min_nodes, options.max_nodes, options.host_timeout});
}

absl::StatusOr<Hosting> AsHost(HttpStoreServer server, const core::HostPort& dial,
                               const std::string& directory, JobStoreOptions options) {
  options.connect.token = server.token();
  options.host_timeout = kForever;
  const absl::StatusOr<embedded::NodeLink> node = Link(dial, directory, options);
  if (!node.ok()) return node.status();
  core::Log(LogLevel::kInfo, "hosting the master at " + server.url());
  return Hosting{std::move(server), *node};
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

absl::StatusOr<Hosting> TakePort(const Site& site, const std::string& directory,
                                 const JobStoreOptions& options, core::TimePoint deadline) {
  const absl::StatusOr<embedded::NodeLink> guest = Link(site.dial, directory, options);
  if (!guest.ok()) return guest.status();
  // The port is the lock. Linux may refuse both of two that listen at the same instant, so the
  // first tries are quick, quiet and out of step.
  constexpr int kQuickTries = 10;
  absl::BitGen random;
  core::LogThrottle log;
  for (std::int64_t tries = 1;; ++tries) {
    absl::Status busy;
    if (std::any_of(site.own.begin(), site.own.end(), http::Answers)) {
      busy = Knock(guest->store(), options, deadline);
      if (busy.ok()) return Hosting{std::nullopt, *guest};
    } else {
      absl::StatusOr<HttpStoreServer> server = StartMaster(site, options);
      if (server.ok()) return AsHost(*std::move(server), site.dial, directory, options);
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

absl::StatusOr<Addresses> AddressesOfMaster(const core::HostPort& master,
                                            const JobStoreOptions& options,
                                            core::TimePoint deadline) {
  if (options.host.value_or(false)) {
    return http::ResolveBy(master, Clock::now() + kBriefLookup, options.call.stop)
        .value_or(Addresses());
  }
  // Until the name is known, nobody can tell who hosts.
  absl::StatusOr<Addresses> addresses = http::AwaitAddresses(master, deadline, options.call.stop);
  if (absl::IsCancelled(addresses.status())) return addresses;
  if (!addresses.ok()) {
    return core::MarkUnreachable(
        absl::DeadlineExceededError("timed out: " + core::MessageOf(addresses.status())));
  }
  if (!options.host &&
      std::any_of(addresses->begin(), addresses->end(), std::mem_fn(&http::Address::IsWildcard))) {
    return absl::InvalidArgumentError("the master's address " + master.ToString() +
                                      " is a wildcard, which names no node: give the host's own");
  }
  return addresses;
}

}  // namespace

absl::StatusOr<Hosting> HostOrJoin(const core::HostPort& master, const std::string& directory,
                                   const JobStoreOptions& options) {
  const core::TimePoint deadline =
      core::Later(Clock::now(), options.call.timeout.value_or(options.connect.retry.total_timeout));
  const absl::StatusOr<Addresses> addresses = AddressesOfMaster(master, options, deadline);
  if (!addresses.ok()) return addresses.status();
  const std::optional<Site> site = SiteFor(master, *addresses, options);
  if (site && site->dial.host == master.host) return TakePort(*site, directory, options, deadline);
  const absl::StatusOr<embedded::NodeLink> guest = Link(master, directory, options);
  if (!guest.ok()) return guest.status();
  // The address is not this node's. The others will go there, so a master that answers there wins.
  const auto answers = [](const http::Address& address) {
    return !address.IsWildcard() && http::Answers(address);
  };
  if (!site ||
      (!options.job.empty() && std::any_of(addresses->begin(), addresses->end(), answers) &&
       Knock(guest->store(), options, Clock::now() + kBriefLookup).ok())) {
    return Hosting{std::nullopt, *guest};
  }
  return TakePort(*site, directory, options, deadline);
}

// With a fresh token unless one is given: whoever is told the port can be told that too.
absl::StatusOr<Hosting> HostOnFreePort(const JobStoreOptions& options) {
  absl::StatusOr<std::string> token = options.no_auth ? "" : options.connect.token;
  if (token->empty() && !options.no_auth) token = embedded::FreshToken();
  if (!token.ok()) return token.status();
  std::string host = options.listen_host.empty() ? http::OutwardAddress() : options.listen_host;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  absl::StatusOr<HttpStoreServer> server =
      HttpStoreServer::Start({.listen = core::HostPort{host, 0}.ToString(),
                              .token = *token,
                              .job = options.job,
                              .no_auth = options.no_auth});
  if (!server.ok()) return server.status();
  const absl::StatusOr<StoreUrl> url = ParseStoreUrl(server->url());
  if (!url.ok()) return url.status();
  return AsHost(*std::move(server), url->master, "", options);
}

}  // namespace muster
