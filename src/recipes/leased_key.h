#pragma once

#include <memory>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "base/listeners.h"
#include "io/loop.h"
#include "muster/session.h"
#include "recipes/session_key.h"
#include "store/client.h"
#include "store/shared_lease.h"

namespace muster::recipes {

// A lease that is kept alive, and the one key that a recipe puts on it. On the loop.
//
// If the lease is the key's alone, revoking it withdraws the key whatever became of the write: one
// that is still on its way is refused when it arrives. On a session's lease, see SessionKey.
class LeasedKey {
 public:
  LeasedKey(const core::Client& client, const core::GrantedLease& granted);
  LeasedKey(const core::Client& client, std::shared_ptr<core::SharedLease> session);
  LeasedKey(const LeasedKey&) = delete;
  LeasedKey& operator=(const LeasedKey&) = delete;
  // Withdraws the key in the background, unless that is done.
  ~LeasedKey();

  const core::Client& client() const { return client_; }
  const Lease& lease() const { return kept_->lease(); }
  Session::State state() const { return state_; }
  const absl::Status& why_lost() const { return why_lost_; }
  core::TimePoint deadline() const { return kept_->deadline(); }
  // These two are set by Guard.
  const std::string& key() const { return key_; }
  Revision created() const { return created_; }

  // A name in hex that no other key has had.
  std::string UniqueName() const;
  // Sends `txn`, which puts the key of that name unless it is there.
  core::Pending Create(Txn txn, Done<TxnResult> done);

  // From now on, the leased key is also lost if the key is deleted or leaves the lease.
  void Guard(std::string key, Revision created);

  // `handler` gets each change of state, and may destroy this.
  core::Pending OnChange(absl::AnyInvocable<void(Session::State)> handler) {
    return listeners_.Add(std::move(handler));
  }

  // `handler` must only queue its news.
  core::Pending OnRenewal(core::Client::RenewalHandler handler) {
    return kept_->OnRenewal(std::move(handler));
  }

  // Gives up the leased key and withdraws it; if that fails, it goes on in the background. No
  // handler may destroy this meanwhile, and this outlives the Pending.
  core::Pending Release(const CallOptions& call, Done<core::Nothing> done);
  // The same, all in the background.
  void Abandon() { Lose(absl::CancelledError("it was released")); }

 private:
  void FollowLease();
  void Watch();
  absl::Status Judge(const WatchUpdate& update) const;
  void Lose(absl::Status why);
  void WithdrawInBackground();

  core::Client client_;
  std::shared_ptr<core::SharedLease> kept_;
  std::shared_ptr<SessionKey> on_session_;  // Null if the lease is the key's own.
  std::string key_;
  Revision created_ = 0;
  Session::State state_ = Session::State::kAlive;
  absl::Status why_lost_;
  bool revoking_ = false;  // Somebody is seeing to it, or it is done.
  core::Listeners<Session::State> listeners_;
  core::Pending lease_changes_;
  core::Pending watch_;
};

}  // namespace muster::recipes
