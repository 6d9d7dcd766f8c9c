// What the etcd client's suites share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "muster/etcd_client.h"
#include "muster/session.h"
#include "support/etcd_cluster.h"
#include "support/eventually.h"
#include "support/relay.h"

namespace muster::test {

using namespace std::chrono_literals;
using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using Strings = std::vector<std::string>;
using Phase = ConnectionState::Phase;

inline constexpr const char* kReceipts = "/muster/v1/receipts/";

// The value, or an exception that fails the test.
template <class T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

template <class T>
std::string ErrorOf(const absl::StatusOr<T>& result) {
  return std::string(result.status().message());
}

RetryingEtcdClient ClientOf(Strings endpoints, EtcdOptions options = {});
// A client of all `endpoints` that is using the one at `index`.
RetryingEtcdClient ClientUsing(const Strings& endpoints, int index);

// "(absent)" if there is none.
std::string ValueOf(const Store& store, const std::string& key);
Strings Pairs(const std::vector<KeyValue>& kvs);  // Each "key=value".
// By etcdctl, which hides nothing.
Strings KeysOnServer(const EtcdCluster& cluster, const std::string& prefix);

WatchUpdate NextUpdate(Watcher& watcher);
// Reads at least `count` events, each as "key=value" or "-key". A snapshot shows as "snapshot".
Strings NextEvents(Watcher& watcher, std::size_t count);

// A list that callbacks add to.
template <class T>
class Recorder {
 public:
  void Add(T item) {
    const std::lock_guard lock(mutex_);
    items_.push_back(std::move(item));
  }
  std::vector<T> items() const {
    const std::lock_guard lock(mutex_);
    return items_;
  }
  bool WaitForSize(std::size_t size) const {
    return Eventually([&] { return items().size() >= size; });
  }

 private:
  mutable std::mutex mutex_;
  std::vector<T> items_;
};

// Takes the library's log while it lives.
class LogCapture {
 public:
  LogCapture();
  ~LogCapture();
  int Count(const std::string& text) const;  // The lines so far that contain it.

 private:
  Recorder<std::string> lines_;
};

// One member, a client that reaches it through a relay, and one that reaches it directly.
class RelayedEtcd : public ::testing::Test {
 protected:
  EtcdCluster cluster_;
  Relay relay_{cluster_.endpoint()};
  RetryingEtcdClient client_ = ClientOf({relay_.endpoint()});
  RetryingEtcdClient direct_ = ClientOf(cluster_.endpoints());
};

}  // namespace muster::test
