// Store's requests as seen from the loop: retried, inside a view, and completed by callback.
// Store is a thin blocking layer over this, and so are the protocols built on it.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "io/loop.h"
#include "muster/session.h"
#include "muster/store.h"
#include "store/backend.h"
#include "store/view.h"

namespace muster::core {

class Connection;

LeaseId RandomLeaseId(Loop& loop);

struct GrantedLease {
  Lease lease{};
  TimePoint asked{};  // The TTL counts from here.

  // The store cannot expire the lease before this.
  TimePoint deadline() const { return Later(asked, lease.ttl); }
};

// Clients that send the same request at about the same time, and wait for its effect.
struct Crowd {
  int size = 1;
  TimePoint deadline = TimePoint::max();  // Of that wait.
};

// Cheap to copy. It does not own the connection: whoever uses one also holds a Store, off the loop.
// Requests are made on the loop, and complete there. Once the connection closes they end, and new
// ones fail, with Cancelled.
class Client {
 public:
  using UpdateHandler = absl::AnyInvocable<void(absl::StatusOr<WatchUpdate>)>;
  using LeaseHandler = absl::AnyInvocable<void(Session::State)>;
  using RenewalHandler = absl::AnyInvocable<void(TimePoint deadline)>;

  Client(Connection& connection, View view, const RetryPolicy& policy)
      : connection_(&connection), view_(std::move(view)), policy_(policy) {}

  Connection& connection() const { return *connection_; }
  Loop& loop() const;
  const View& view() const { return view_; }
  const RetryPolicy& policy() const { return policy_; }
  const Crowd& crowd() const { return crowd_; }

  Client WithPrefix(std::string_view prefix) const;
  Client WithRetry(const RetryPolicy& policy) const;
  // Never runs out of time or attempts: for background work, which is cancelled instead. This is
  // the only place that alters a user's policy. Its pauses are those of `wait`, which starts now.
  // If a `crowd` of clients sends the same requests, they give a busy store more rest.
  Client Persistent(const CallOptions& wait = {}, int crowd = 1) const;

  Pending Get(std::string_view key, const CallOptions& call, Done<GetResult> done,
              bool serializable = false) const;
  // By a read of the lowest key of `readable`, which the user has a right to.
  Pending CurrentRevision(const KeyRange& readable, const CallOptions& call,
                          Done<Revision> done) const;
  Pending List(ReadRequest request, const CallOptions& call, Done<ListResult> done) const;
  // An unset `delivery` is the policy's. `name` is the call's in errors, and must be a literal.
  Pending Commit(Txn txn, std::optional<Delivery> delivery, const CallOptions& call,
                 Done<TxnResult> done, const char* name = "Commit") const;

  // Chooses a random id if `wanted` has none.
  Pending Grant(Lease wanted, const CallOptions& call, Done<GrantedLease> done) const;
  Pending Refresh(LeaseId id, const CallOptions& call, Done<GrantedLease> done) const;
  Pending Revoke(LeaseId id, const CallOptions& call, Done<Nothing> done) const;
  // The same with nobody to tell. It goes on until the timeout, or until the connection closes.
  void RevokeInBackground(LeaseId id, const CallOptions& call) const;
  Pending TimeToLive(LeaseId id, bool keys, const CallOptions& call, Done<LeaseInfo> done) const;
  Pending ListLeases(const CallOptions& call, Done<std::vector<LeaseId>> done) const;

  // Refreshes the lease every third of its TTL. It starts as kAlive, and `handler` gets each
  // change. `on_renewal` gets each new deadline, and may destroy nothing.
  Pending KeepAlive(const GrantedLease& granted, LeaseHandler handler,
                    RenewalHandler on_renewal = nullptr) const;

  // As Store::Subscribe, with no buffer. A snapshot costs a watch and then a read. With `after` it
  // is the watch alone, but etcd may take 100 ms to send the first events.
  Pending Watch(const KeyRange& range, std::optional<Revision> after, UpdateHandler handler) const;

 private:
  Connection* connection_;
  View view_;
  RetryPolicy policy_;
  Crowd crowd_;
};

}  // namespace muster::core
