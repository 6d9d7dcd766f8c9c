// The library's own way into its public handles.
#pragma once

#include <memory>
#include <utility>

#include "muster/session.h"
#include "muster/store.h"
#include "store/client.h"
#include "store/connection.h"

namespace muster::core {

class SharedLease;

struct StoreState {
  std::shared_ptr<Connection> connection;
  Client client;
};

struct Access {
  static Store MakeStore(std::shared_ptr<Connection> connection, View view,
                         const RetryPolicy& policy) {
    Client client(*connection, std::move(view), policy);
    return Store(
        std::make_shared<const StoreState>(StoreState{std::move(connection), std::move(client)}));
  }
  static const Client& ClientOf(const Store& store) { return store.state_->client; }
  static const std::shared_ptr<Connection>& ConnectionOf(const Store& store) {
    return store.state_->connection;
  }

  // Null for a session that was moved from.
  static std::shared_ptr<SharedLease> LeaseOf(const Session& session);
  static Subscriber* SubscriberOf(const Subscription& subscription) {
    return subscription.subscriber_.get();
  }

  static Watcher MakeWatcher(std::shared_ptr<WatchBuffer> buffer) {
    return Watcher(std::move(buffer));
  }
  static Subscription MakeSubscription(std::shared_ptr<Subscriber> subscriber) {
    return Subscription(std::move(subscriber));
  }
};

}  // namespace muster::core
