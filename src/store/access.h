// The library's own way into its public handles.
#pragma once

#include <memory>
#include <utility>

#include "muster/store.h"
#include "store/client.h"
#include "store/connection.h"

namespace muster::core {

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

  static Watcher MakeWatcher(std::shared_ptr<WatchBuffer> buffer) {
    return Watcher(std::move(buffer));
  }
  static Subscription MakeSubscription(std::shared_ptr<Subscriber> subscriber) {
    return Subscription(std::move(subscriber));
  }
};

}  // namespace muster::core
