// Three etcd members behind relays, and the faults that the soak puts them through.
#pragma once

#include <functional>
#include <list>
#include <string>
#include <vector>

#include "support/etcd_cluster.h"
#include "support/relay.h"

namespace muster::soak {

class FaultyCluster {
 public:
  FaultyCluster();

  std::vector<std::string> endpoints() const;
  const test::EtcdCluster& etcd() const { return etcd_; }
  test::RelayStats relay_totals() const;

  // Causes the next fault in turn, calls `meanwhile`, and mends it. Returns the fault's name.
  std::string Suffer(const std::function<void()>& meanwhile);
  // Drops all history.
  void Compact();

 private:
  test::EtcdCluster etcd_;
  std::list<test::Relay> relays_;
  int faults_ = 0;
};

}  // namespace muster::soak
