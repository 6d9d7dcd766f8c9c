// Each kind of store, for tests that run on all of them. Unlike the rest of this folder it uses
// muster, so it is only a header.
#pragma once

#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "muster/connect.h"
#include "muster/http_server.h"
#include "muster/testing/simulated_store.h"
#include "support/etcd_proxy.h"
#include "support/test_etcd.h"

namespace muster::test {

enum class StoreKind { kEtcd, kMemory, kHttp, kEtcdProxy };

inline constexpr StoreKind kStoreKinds[] = {StoreKind::kEtcd, StoreKind::kMemory, StoreKind::kHttp,
                                            StoreKind::kEtcdProxy};

inline std::ostream& operator<<(std::ostream& stream, StoreKind kind) {
  constexpr const char* kNames[] = {"Etcd", "Memory", "Http", "EtcdProxy"};
  return stream << kNames[static_cast<int>(kind)];
}

// An empty store on the real clock.
class TestStore {
 public:
  explicit TestStore(StoreKind kind) {
    if (kind == StoreKind::kEtcd || kind == StoreKind::kEtcdProxy) etcd_.emplace();
    if (kind == StoreKind::kEtcdProxy) proxy_.emplace(etcd_->endpoints());
    if (kind == StoreKind::kMemory) memory_.emplace(SimulationOptions{.manual_clock = false});
    if (kind == StoreKind::kHttp) http_ = HttpStoreServer::Start({.listen = "127.0.0.1:0"}).value();
  }

  // A new connection. Each kind is seen through a prefix, as a shared etcd has to be.
  Store Connect() const {
    if (memory_) return memory_->Connect().WithPrefix("/test/");
    if (http_) return muster::Connect(http_->url()).value().WithPrefix("/test/");
    const auto endpoints = proxy_ ? std::vector{proxy_->endpoint()} : etcd_->endpoints();
    return RetryingEtcdClient::Create({.endpoints = endpoints}).value().WithPrefix(etcd_->prefix());
  }

 private:
  std::optional<TestEtcd> etcd_;
  std::optional<EtcdProxy> proxy_;
  std::optional<SimulatedStore> memory_;
  std::optional<HttpStoreServer> http_;
};

}  // namespace muster::test
