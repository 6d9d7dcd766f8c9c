// Refreshes all of a connection's leases over one stream.
#pragma once

#include <deque>
#include <memory>

#include "core/backend.h"
#include "etcd/shared_stream.h"

namespace muster::etcd {

class Refresher {
 public:
  explicit Refresher(Caller& caller);

  core::Pending Refresh(LeaseId id, const core::Attempt& attempt, core::Reply<Lease> reply);

 private:
  void OnMessage(const Message& message);
  void OnEnd(const core::Failure& why);

  // In the order asked, which is the order answered. A cancelled one stays, empty.
  std::deque<std::shared_ptr<core::Reply<Lease>>> replies_;
  SharedStream stream_;
};

}  // namespace muster::etcd
