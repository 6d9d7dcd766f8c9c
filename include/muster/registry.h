// Which addresses offer a service.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "muster/store.h"

namespace muster {

struct ServiceInstance {
  int index = 0;  // Its place in this listing; it moves as others come and go.
  std::string id{};
  std::string address{};  // "host:port"

  friend bool operator==(const ServiceInstance&, const ServiceInstance&) = default;
};

struct RegisterOptions {
  std::optional<std::string> id{};  // Unset: the address.
  std::chrono::seconds ttl{10};     // How long an instance that died stays listed.
  CallOptions call{};               // For the first write. Coming back goes on without limit.
};

// Keeps an entry in the store, and writes it again whenever it disappears: with its lease, by a
// delete, or with the whole store. Thread-safe.
class Registration {
 public:
  Registration(Registration&& other) noexcept;
  Registration& operator=(Registration&& other) noexcept;
  // Removes the entry in the background. If the connection closes first, it stays for up to a TTL.
  ~Registration();

  // False while the lease is in doubt, the entry is being written again or a newer registration
  // has the address, and after Close.
  bool registered() const;

  // Removes the entry for good. If that fails, it goes on in the background.
  absl::Status Close(const CallOptions& options = {});

 private:
  friend class Registry;
  class Impl;
  explicit Registration(std::shared_ptr<Impl> impl);

  std::shared_ptr<Impl> impl_;
};

// One service's instances, each stored as "<service>/<host:port>" = id. A copyable, thread-safe
// handle. Give no lock or election the same name.
class Registry {
 public:
  // InvalidArgument for an empty name. It does not touch the store.
  static absl::StatusOr<Registry> Create(const Store& store, std::string_view service);

  // Returns once the entry is in the store; a call that fails takes back what it wrote.
  // InvalidArgument unless `address` is "host:port" or "[v6]:port". It replaces an older entry for
  // the address, whose Registration then stands by until this one is gone.
  absl::StatusOr<Registration> Register(std::string_view address,
                                        const RegisterOptions& options = {}) const;

  // In key order, without the keys that name no address. Fails as Store::List does.
  absl::StatusOr<std::vector<ServiceInstance>> List(const CallOptions& options = {}) const;

  // Lists as soon as there are at least `count`. DeadlineExceeded says how many there were.
  absl::StatusOr<std::vector<ServiceInstance>> WaitFor(int count,
                                                       const CallOptions& options = {}) const;

  // Calls back with the present listing, and again when it changes. A slow callback skips to the
  // latest. It sits out outages; an error is the last call. See Done for the thread.
  Subscription Subscribe(
      absl::AnyInvocable<void(absl::StatusOr<std::vector<ServiceInstance>>)> callback) const;

 private:
  Registry(Store store, std::string service);

  Store store_;
  std::string service_;
};

}  // namespace muster
