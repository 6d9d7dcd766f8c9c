// A transaction on its way to etcd. docs/failures.md explains the method.
#pragma once

#include <memory>

#include "core/backend.h"
#include "etcd/caller.h"
#include "etcd/receipts.h"

namespace muster::etcd {

std::unique_ptr<core::Write> NewWrite(Caller& caller, Receipts& receipts, Txn txn,
                                      Delivery delivery);

}  // namespace muster::etcd
