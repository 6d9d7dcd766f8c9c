// What dialling needs and what may change meanwhile: the endpoints, their addresses, and the TLS
// files. Any can block, so each is fetched on a thread of its own.
#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "etcd/endpoints.h"
#include "etcd/tls.h"
#include "io/loop.h"

namespace muster::etcd {

using Addresses = absl::StatusOr<std::vector<std::string>>;

// False for an IP address and for a Unix socket.
bool HasHostName(const Endpoint& endpoint);

class Lookups {
 public:
  struct Handlers {
    absl::AnyInvocable<void()> on_endpoints;  // endpoints() may have changed.
    absl::AnyInvocable<void(const Endpoint&, const Addresses&)> on_addresses;
    absl::AnyInvocable<void()> on_tls;  // The files have been read, changed or not.
  };

  Lookups(core::Loop& loop, const std::vector<Endpoint>& endpoints, TlsMaterial tls,
          Handlers handlers);

  // Starts those that are a second old.
  void Repeat();
  void RereadTls();

  // Those given, and those that the cluster advertises. An SRV name stands for its targets as last
  // found, or for itself while no such name has any.
  std::vector<Endpoint> endpoints() const;
  void SetAdvertised(std::vector<Endpoint> advertised);

  // The last files that were whole and belonged together. The pointer changes when they do.
  const std::shared_ptr<const TlsMaterial>& tls() const { return tls_; }
  // They are being read, and that has not yet taken too long to wait for.
  bool awaits_tls() const;

 private:
  struct Lookup {
    core::TimePoint started{};
    core::Pending running{};
  };
  struct Name {
    Endpoint endpoint;
    Lookup lookup{};
    std::vector<Endpoint> targets{};  // Of an SRV name.
  };

  void UpdateNames();
  void LookUp(Name& name);
  bool Due(const Lookup& lookup) const;
  template <class T, class Work>
  void Start(Lookup& lookup, Work work, Done<T> done);
  void TakeTls(const TlsOptions& files, absl::StatusOr<TlsMaterial> read);

  core::Loop& loop_;
  Handlers handlers_;
  std::shared_ptr<const TlsMaterial> tls_;
  absl::Status tls_problem_;  // As last logged.
  Lookup tls_lookup_;
  const std::vector<Endpoint> given_;
  std::vector<Endpoint> advertised_;
  std::list<Name> names_;
};

}  // namespace muster::etcd
