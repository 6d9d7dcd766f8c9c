// A key on the caller's session. That lease cannot be revoked for the key's sake, so the key is
// deleted instead, and only once no attempt to create it can still arrive.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/listeners.h"
#include "recipes/range_cache.h"
#include "store/client.h"
#include "store/shared_lease.h"

namespace muster::recipes {

// On the loop. Its name is never used again, so a late delete harms nobody.
class SessionKey : public std::enable_shared_from_this<SessionKey> {
 public:
  SessionKey(const core::Client& client, std::shared_ptr<core::SharedLease> session);

  const std::string& name() const { return name_; }

  // Once only. `txn` puts the key. Cancelling silences `done`, and the write goes on.
  core::Pending Create(Txn txn, Done<TxnResult> done);

  // Goes on without an owner, until the key is gone or the connection closes.
  void Remove();
  // After Remove: says how that ended, or why `call` stopped waiting for it.
  core::Pending AwaitRemoval(const CallOptions& call, Done<core::Nothing> done);

 private:
  void Delete();
  void WatchForLateWrite();
  void Finish();

  const core::Client client_;
  const std::shared_ptr<core::SharedLease> session_;
  const std::string name_;
  bool creating_ = false;
  bool may_appear_ = false;  // The write's outcome is unknown, and the key has not been seen.
  bool removing_ = false;
  std::optional<absl::Status> removal_;
  core::Listeners<const absl::StatusOr<TxnResult>&> created_;
  core::Listeners<const absl::Status&> removed_;
  core::Task release_;
  core::Pending request_;
  core::Pending session_end_;
  std::optional<RangeCache> watch_;
};

}  // namespace muster::recipes
