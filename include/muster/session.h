// A lease that is kept alive.
#pragma once

#include <chrono>
#include <memory>
#include <stop_token>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "muster/store.h"

namespace muster {

struct SessionOptions {
  std::chrono::seconds ttl{10};
  CallOptions call{};  // For the grant. Refreshing goes on without limit.
  // If set, that lease is kept alive, with the TTL that it has, and none is granted.
  LeaseId lease = LeaseId::kNone;
};

// Refreshes its lease every third of the TTL, whatever callbacks are doing. Thread-safe.
//
//   kAlive <--> kInDoubt      a TTL has passed since the last acknowledged refresh was sent
//      \          /
//         kLost               the store said so, or the session or store was closed; final
class Session {
 public:
  enum class State { kAlive, kInDoubt, kLost };

  // Fails as Store::GrantLease does or, for a lease that is given, as RefreshLease does.
  static absl::StatusOr<Session> Create(const Store& store, const SessionOptions& options = {});

  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  // Only stops refreshing, so the keys stay for up to a TTL. Close removes them at once.
  ~Session();

  Lease lease() const;
  State state() const;

  // Stopped when the session is lost, but not while it is in doubt, however long that lasts. Pass
  // it as CallOptions::stop. A std::stop_callback on it runs on a thread of muster's, and must not
  // block.
  std::stop_token lost() const;

  // Calls back with the present state, and then with each change. See Done for the thread.
  Subscription Subscribe(absl::AnyInvocable<void(State)> callback) const;

  // Revokes the lease. The session is lost even if that fails, and the lease then expires.
  absl::Status Close(const CallOptions& options = {});

 private:
  friend struct core::Access;
  class Impl;
  explicit Session(std::shared_ptr<Impl> impl);

  std::shared_ptr<Impl> impl_;
};

}  // namespace muster
