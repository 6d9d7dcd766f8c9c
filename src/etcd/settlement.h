// Finds out what became of a guarded write whose reply was lost.
#pragma once

#include <optional>
#include <vector>

#include "etcd/receipts.h"
#include "etcd/rpc_client.h"
#include "store/backend.h"

namespace muster::wire {
class Compare;
class KeyValue;
}  // namespace muster::wire

namespace muster::etcd {

// What a write leaves in its slot.
inline constexpr const char* kThenMark = "T";
inline constexpr const char* kOtherwiseMark = "F";

// Makes `guard` hold only while the slot is unchanged.
void SetGuard(const Slot& slot, wire::Compare& guard);

struct Verdict {
  bool applied = false;  // If not, it never can.
  bool succeeded = false;
  Revision revision = 0;
  bool slot_remains = false;
};

// First it deletes the slot if that is unchanged, which shuts out a request still on its way. If
// the slot is gone already, it looks for the slot's last state in etcd's history, by bisection.
class Settlement {
 public:
  Settlement(RpcClient& rpc, Slot slot) : rpc_(rpc), slot_(std::move(slot)) {}

  // Goes on from where the last attempt stopped. A permanent failure means that nobody can tell.
  // This outlives the Pending, and may be destroyed from inside `reply`.
  core::Pending Try(const core::Attempt& attempt, core::Reply<Verdict> reply);

 private:
  void Fence();
  void Bisect();
  void Judge(const wire::KeyValue& slot, bool remains);
  void GiveUp(absl::Status why);
  void End(core::Outcome<Verdict> outcome);

  RpcClient& rpc_;
  const Slot slot_;
  core::Attempt attempt_;
  core::Reply<Verdict> reply_;
  // While bisecting: the slot is absent at `gone_`. At `before_` it is as yet unused, if
  // `unused_before_`, and otherwise unreadable.
  std::optional<Revision> gone_;
  Revision before_ = 0;
  bool unused_before_ = false;
  core::Pending step_;
};

// What `ops` answered when they applied at `revision`: it reads all that they could touch as it was
// just before, and runs them again on that. `hidden` and `ops` outlive the Pending.
core::Pending RebuildResults(RpcClient& rpc, const HiddenKeys& hidden, const std::vector<Op>& ops,
                             Revision revision, const core::Attempt& attempt,
                             core::Reply<std::vector<OpResult>> reply);

}  // namespace muster::etcd
