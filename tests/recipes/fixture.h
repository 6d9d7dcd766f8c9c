#pragma once

#include <gmock/gmock.h>

#include <chrono>
#include <future>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/hold.h"
#include "muster/store.h"
#include "support/eventually.h"
#include "support/test_store.h"

namespace muster::test {

using namespace std::chrono_literals;

// Longer than any test, so that a key which goes was removed and did not just expire.
inline constexpr std::chrono::seconds kLongTtl{600};
inline const CallOptions kPatiently{.timeout = kPatience};
inline const HoldOptions kHold{.ttl = kLongTtl, .call = kPatiently};

template <class T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

MATCHER_P2(IsError, code, text, "") {
  return arg.code() == code && std::string(arg.message()).find(text) != std::string::npos;
}

template <class Call>
auto InBackground(Call call) {
  return std::async(std::launch::async, std::move(call));
}

template <class T>
bool Ready(const std::future<T>& future) {
  return future.wait_for(0s) == std::future_status::ready;
}

[[nodiscard]] inline bool ComesTo(const Store& store, const std::string& prefix, int keys) {
  return Eventually([&] { return Must(store.GetPrefix(prefix)).count == keys; });
}

// What a callback was given.
template <class T>
class Calls {
 public:
  void Add(T value) {
    const std::lock_guard lock(mutex_);
    values_.push_back(std::move(value));
  }
  std::vector<T> all() const {
    const std::lock_guard lock(mutex_);
    return values_;
  }
  [[nodiscard]] bool LastBecomes(const T& value) const {
    return Eventually([&] { return !all().empty() && all().back() == value; });
  }

 private:
  mutable std::mutex mutex_;
  std::vector<T> values_;
};

class OnEachStore : public testing::TestWithParam<StoreKind> {
 protected:
  TestStore server_{GetParam()};
  Store store_ = server_.Connect();
};

#define ON_EACH_STORE(Suite)                                        \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(kStoreKinds), \
                           testing::PrintToStringParamName())

}  // namespace muster::test
