// Mutual exclusion between processes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/hold.h"
#include "muster/store.h"

namespace muster {

// A fair lock: it goes to contenders in the order they asked. It excludes `etcdctl lock` of the
// same name. A copyable, thread-safe handle; each call is a contender of its own, so a holder that
// asks again waits for itself.
//
// Its keys are under "<name>/", so give no election or service the same name. A key there that no
// contender wrote is DataLoss, which names it.
class Lock {
 public:
  // InvalidArgument for a name that is empty, ends in a slash, or has a stray space, quote or
  // separator. It does not touch the store.
  static absl::StatusOr<Lock> Create(const Store& store, std::string_view name);

  // Waits for the lock, which is held for as long as the Hold is kept. At the timeout it fails with
  // DeadlineExceeded, naming who is ahead, and at a stop with Cancelled. A call that fails leaves
  // the queue: before it returns if the store answers within a second, and otherwise in the
  // background. A waiter whose own lease is lost queues again.
  absl::StatusOr<Hold> Acquire(const HoldOptions& options = {}) const;

  // The same without blocking a thread. See Done for the callback's. The wait counts as a handle of
  // the Store: end it with a stop or with Store::Close.
  void AcquireAsync(const HoldOptions& options, Done<Hold> done) const;

  // As Acquire, but gives std::nullopt, which is ok(), if somebody else holds the lock or has asked
  // first. It is a request, not a wait.
  absl::StatusOr<std::optional<Hold>> TryAcquire(const HoldOptions& options = {}) const;

 private:
  Lock(Store store, std::string name);

  Store store_;
  std::string name_;
};

}  // namespace muster
