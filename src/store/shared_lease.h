// A lease that is kept alive for several listeners: a Session, and the keys that recipes put on it.
#pragma once

#include <utility>

#include "base/listeners.h"
#include "muster/session.h"
#include "store/client.h"

namespace muster::core {

// On the loop. Once stopped, it may be destroyed anywhere.
class SharedLease {
 public:
  SharedLease(const Client& client, const GrantedLease& granted)
      : connection_(client.connection()), lease_(granted.lease), deadline_(granted.deadline()) {
    keeper_ = client.KeepAlive(
        granted, [this](Session::State state) { Become(state); },
        [this](TimePoint deadline) { renewals_.Notify(deadline_ = deadline); });
  }

  Connection& connection() const { return connection_; }
  const Lease& lease() const { return lease_; }
  Session::State state() const { return state_; }
  TimePoint deadline() const { return deadline_; }

  // `handler` gets each change of state, and may destroy this.
  Pending OnChange(Client::LeaseHandler handler) { return changes_.Add(std::move(handler)); }
  // `handler` must only queue its news.
  Pending OnRenewal(Client::RenewalHandler handler) { return renewals_.Add(std::move(handler)); }

  // Ends the refreshing. The lease counts as lost.
  void Stop() {
    keeper_.Cancel();
    Become(Session::State::kLost);
  }

 private:
  void Become(Session::State state) {
    if (std::exchange(state_, state) != state) changes_.Notify(state);
  }

  Connection& connection_;
  const Lease lease_;
  TimePoint deadline_;
  Session::State state_ = Session::State::kAlive;
  Listeners<Session::State> changes_;
  Listeners<TimePoint> renewals_;
  Pending keeper_;
};

}  // namespace muster::core
