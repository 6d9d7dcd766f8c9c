// A transaction on its way to etcd. docs/architecture.md explains the method.
#pragma once

#include <memory>

#include "etcd/receipts.h"
#include "etcd/rpc_client.h"
#include "store/backend.h"

namespace muster::etcd {

class Write : public core::Write {
 public:
  // From now on a lost reply is still settled, but if nothing applied, nothing is sent again.
  virtual void Withdraw() = 0;
};

std::unique_ptr<Write> NewWrite(RpcClient& rpc, Receipts& receipts, Txn txn, Delivery delivery);

}  // namespace muster::etcd
