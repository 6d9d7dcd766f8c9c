#pragma once

#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "base/listeners.h"
#include "io/loop.h"
#include "muster/session.h"
#include "store/client.h"

namespace muster::recipes {

// A lease that is kept alive, and the one key that a recipe puts on it. On the loop.
//
// The lease is the key's alone, so revoking it withdraws the key whatever became of the write: one
// that is still on its way is refused when it arrives.
class LeasedKey {
 public:
  LeasedKey(const core::Client& client, const core::GrantedLease& granted);
  LeasedKey(const LeasedKey&) = delete;
  LeasedKey& operator=(const LeasedKey&) = delete;
  // Revokes the lease in the background, unless that is done.
  ~LeasedKey();

  const core::Client& client() const { return client_; }
  const Lease& lease() const { return lease_; }
  Session::State state() const { return state_; }
  const absl::Status& why_lost() const { return why_lost_; }
  core::TimePoint deadline() const { return deadline_; }
  // These two are set by Guard.
  const std::string& key() const { return key_; }
  Revision created() const { return created_; }

  // From now on, the leased key is also lost if the key is deleted or leaves the lease.
  void Guard(std::string key, Revision created);

  // `handler` gets each change of state, and may destroy this.
  core::Pending OnChange(absl::AnyInvocable<void(Session::State)> handler) {
    return listeners_.Add(std::move(handler));
  }

  // `handler` must only queue its news.
  core::Pending OnRenewal(core::Client::RenewalHandler handler) {
    return renewals_.Add(std::move(handler));
  }

  // Gives up the leased key and revokes its lease; if that fails, it goes on in the background. No
  // handler may destroy this meanwhile, and this outlives the Pending.
  core::Pending Release(const CallOptions& call, Done<core::Nothing> done);
  // The same, all in the background.
  void Abandon() { Lose(absl::CancelledError("it was released")); }

 private:
  void Watch();
  absl::Status Judge(const WatchUpdate& update) const;
  void Lose(absl::Status why);
  void RevokeInBackground();

  core::Client client_;
  Lease lease_;
  core::TimePoint deadline_;
  std::string key_;
  Revision created_ = 0;
  Session::State state_ = Session::State::kAlive;
  absl::Status why_lost_;
  bool revoking_ = false;  // Somebody is seeing to it, or it is done.
  core::Listeners<Session::State> listeners_;
  core::Listeners<core::TimePoint> renewals_;
  core::Pending keeper_;
  core::Pending watch_;
};

}  // namespace muster::recipes
