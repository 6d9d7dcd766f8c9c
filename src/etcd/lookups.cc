#include "etcd/lookups.h"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "base/worker.h"
#include "etcd/srv.h"
#include "io/host_port.h"

namespace muster::etcd {
namespace {

constexpr Duration kLookupGap{1'000};
constexpr Duration kTlsWait{250};
constexpr std::size_t kMaxAddresses = 16;

Addresses AddressesOf(const core::HostPort& where) {
  const auto found = core::LookUp(where);
  if (!found.ok()) return absl::UnavailableError("the host name does not resolve");
  std::set<std::string> hosts;
  for (const addrinfo* next = found->get(); next != nullptr && hosts.size() < kMaxAddresses;
       next = next->ai_next) {
    std::array<char, NI_MAXHOST> host{};
    if (getnameinfo(next->ai_addr, next->ai_addrlen, host.data(), host.size(), nullptr, 0,
                    NI_NUMERICHOST) == 0) {
      hosts.emplace(host.data());
    }
  }
  if (hosts.empty()) return absl::UnavailableError("the host name has no address");
  return std::vector<std::string>(hosts.begin(), hosts.end());
}

}  // namespace

bool HasHostName(const Endpoint& endpoint) {
  return !endpoint.host.empty() && !core::IsIpv4(endpoint.host) && !core::IsIpv6(endpoint.host);
}

Lookups::Lookups(core::Loop& loop, const std::vector<Endpoint>& endpoints, TlsMaterial tls,
                 Handlers handlers)
    : loop_(loop),
      handlers_(std::move(handlers)),
      tls_(std::make_shared<const TlsMaterial>(std::move(tls))),
      given_(endpoints) {
  UpdateNames();
}

std::vector<Endpoint> Lookups::endpoints() const {
  std::vector<Endpoint> found;
  for (const Name& name : names_) {
    found.insert(found.end(), name.targets.begin(), name.targets.end());
  }
  std::vector<Endpoint> all = given_;
  if (!found.empty()) std::erase_if(all, [](const Endpoint& given) { return given.IsSrv(); });
  found.insert(found.end(), advertised_.begin(), advertised_.end());
  for (const Endpoint& endpoint : found) {
    if (std::count(all.begin(), all.end(), endpoint) == 0) all.push_back(endpoint);
  }
  return all;
}

void Lookups::SetAdvertised(std::vector<Endpoint> advertised) {
  advertised_ = std::move(advertised);
  UpdateNames();
  handlers_.on_endpoints();
}

void Lookups::UpdateNames() {
  const std::vector<Endpoint> wanted = endpoints();
  names_.remove_if([&](const Name& name) {
    return !name.endpoint.IsSrv() && std::count(wanted.begin(), wanted.end(), name.endpoint) == 0;
  });
  for (const Endpoint& endpoint : wanted) {
    const auto same = [&](const Name& name) { return name.endpoint == endpoint; };
    if (HasHostName(endpoint) && std::none_of(names_.begin(), names_.end(), same)) {
      names_.push_back({endpoint});
    }
  }
}

bool Lookups::Due(const Lookup& lookup) const {
  return !lookup.running &&
         (lookup.started == core::TimePoint() || lookup.started + kLookupGap <= loop_.Now());
}

bool Lookups::awaits_tls() const {
  return tls_lookup_.running && loop_.Now() < tls_lookup_.started + kTlsWait;
}

template <class T, class Work>
void Lookups::Start(Lookup& lookup, Work work, Done<T> done) {
  const auto wanted = std::make_shared<Done<T>>(std::move(done));
  core::Pending aside = core::RunAside<T>(
      "muster-lookup", std::move(work), [&loop = loop_, &lookup, wanted](absl::StatusOr<T> result) {
        loop.Post([&lookup, wanted, result = std::move(result)]() mutable {
          Done<T> tell = std::exchange(*wanted, nullptr);
          if (!tell) return;
          lookup.running.Cancel();
          std::move(tell)(std::move(result));
        });
      });
  lookup.started = loop_.Now();
  lookup.running = core::Pending([wanted, aside = std::move(aside)] { *wanted = nullptr; });
}

void Lookups::Repeat() {
  if (Due(tls_lookup_)) RereadTls();
  for (Name& name : names_) {
    if (Due(name.lookup)) LookUp(name);
  }
}

void Lookups::LookUp(Name& name) {
  if (!name.endpoint.IsSrv()) {
    return Start<std::vector<std::string>>(
        name.lookup,
        [where = core::HostPort{name.endpoint.host, name.endpoint.port}] {
          return AddressesOf(where);
        },
        [this, &name](const Addresses& found) { handlers_.on_addresses(name.endpoint, found); });
  }
  Start<std::vector<Endpoint>>(
      name.lookup, [srv = name.endpoint] { return LookUpSrv(srv); },
      [this, &name](absl::StatusOr<std::vector<Endpoint>> targets) {
        if (!targets.ok()) return handlers_.on_addresses(name.endpoint, targets.status());
        name.targets = *std::move(targets);
        UpdateNames();
        handlers_.on_endpoints();
      });
}

void Lookups::RereadTls() {
  if (!tls_->files || tls_lookup_.running) return;
  const TlsOptions files = tls_->files.value_or(TlsOptions());
  Start<TlsMaterial>(
      tls_lookup_, [files] { return ReadTls(files); },
      [this, files](absl::StatusOr<TlsMaterial> read) {
        TakeTls(files, std::move(read));
        handlers_.on_tls();
      });
}

void Lookups::TakeTls(const TlsOptions& files, absl::StatusOr<TlsMaterial> read) {
  if (read.ok()) {
    if (read->ca == tls_->ca && read->cert == tls_->cert && read->key == tls_->key) return;
    read->files = files;
    read = CheckTls(files, *std::move(read));
  }
  if (std::exchange(tls_problem_, read.status()) != read.status() && !read.ok()) {
    core::Log(LogLevel::kWarning,
              core::MessageOf(read.status()) + "; going on with the TLS files as they were before");
  }
  if (read.ok()) tls_ = std::make_shared<const TlsMaterial>(*std::move(read));
}

}  // namespace muster::etcd
