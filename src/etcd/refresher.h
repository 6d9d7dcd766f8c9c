// Refreshes all of a connection's leases, over one stream where it can.
#pragma once

#include <map>
#include <memory>

#include "etcd/shared_stream.h"
#include "store/backend.h"

namespace muster::etcd {

// etcd's grpc-proxy does not pass refreshes on. While the stream is open it refreshes each lease at
// its own pace, also for a client that has frozen, and answers only then. So through a proxy each
// refresh has a stream to itself.
class Refresher {
 public:
  explicit Refresher(RpcClient& rpc);

  core::Pending Refresh(LeaseId id, const core::Attempt& attempt, core::Reply<Lease> reply);

 private:
  struct Waiter {
    core::Attempt attempt;
    core::Reply<Lease> reply;  // Empty once it is answered or cancelled.
    std::unique_ptr<SharedStream> own_stream{};

    void Answer(core::Outcome<Lease> outcome);
  };

  void AskAlone(LeaseId id, Waiter& waiter);
  void OnMessage(const Message& message);
  void OnEnd(const core::Failure& why);

  RpcClient& rpc_;
  bool proxied_ = false;
  // Those on the shared stream, oldest first for each lease. A cancelled one stays.
  std::multimap<LeaseId, std::shared_ptr<Waiter>> waiters_;
  SharedStream stream_;
};

}  // namespace muster::etcd
