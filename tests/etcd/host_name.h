#pragma once

#include <list>
#include <string>
#include <vector>

#include "support/port.h"
#include "support/relay.h"

namespace muster::test {

// While it lives, "etcd.test" resolves, in this process, to one loopback address for each of
// `targets`. Each leads to its target through a relay.
class HostName {
 public:
  explicit HostName(const std::vector<std::string>& targets);
  ~HostName();

  std::string endpoint() const { return "etcd.test:" + std::to_string(port_.number()); }
  // The same name with new addresses, as when pods are made anew.
  void MoveTo(const std::vector<std::string>& targets);
  // The index of the one target to which a connection is open, once there is only one.
  int TargetInUse() const;

 private:
  Port port_;
  int last_address_ = 1;
  std::list<Relay> relays_;
};

}  // namespace muster::test
