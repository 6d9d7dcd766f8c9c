// The fixture of the Store contract: each test runs on every kind of store.
#pragma once

#include <gtest/gtest.h>

#include <future>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "muster/store.h"
#include "support/test_store.h"

namespace muster::test {

class AnyStore : public ::testing::TestWithParam<StoreKind> {
 protected:
  Revision Put(const std::string& key, const std::string& value = "") const {
    return store_.Put(key, value).value().revision;
  }
  KeyValue Get(const std::string& key) const { return store_.Get(key).value().kv.value(); }
  bool Has(const std::string& key) const { return store_.Get(key).value().kv.has_value(); }

  TestStore server_{GetParam()};
  Store store_ = server_.Connect();
};

inline std::vector<std::string> KeysOf(const std::vector<KeyValue>& kvs) {
  std::vector<std::string> keys;
  for (const KeyValue& kv : kvs) keys.push_back(kv.key);
  return keys;
}

// Calls `start` with a Done, and waits for that to be called.
template <class T, class Start>
absl::StatusOr<T> ResultOf(Start start) {
  std::promise<absl::StatusOr<T>> promise;
  auto future = promise.get_future();
  start([promise = std::move(promise),
         caller = std::this_thread::get_id()](absl::StatusOr<T> result) mutable {
    EXPECT_NE(std::this_thread::get_id(), caller) << "the callback ran inline";
    promise.set_value(std::move(result));
  });
  return future.get();
}

// At least `count` events, as "put key=value" or "delete key".
inline std::vector<std::string> NextEvents(Watcher& watcher, std::size_t count) {
  std::vector<std::string> seen;
  while (seen.size() < count) {
    const WatchUpdate update = watcher.Next({.timeout = kPatience}).value();
    EXPECT_FALSE(update.snapshot);
    for (const Event& event : update.events) {
      seen.push_back(event.type == Event::Type::kPut ? "put " + event.kv.key + "=" + event.kv.value
                                                     : "delete " + event.kv.key);
    }
  }
  return seen;
}

}  // namespace muster::test
