#pragma once

#include <string>
#include <vector>

#include "support/port.h"
#include "support/process.h"
#include "support/temp_dir.h"

namespace muster::test {

// A real `etcd grpc-proxy` in front of `members`, listening once constructed.
class EtcdProxy {
 public:
  explicit EtcdProxy(const std::vector<std::string>& members);

  std::string endpoint() const { return port_.address(); }

 private:
  Port port_;
  TempDir dir_;
  Process process_;
};

}  // namespace muster::test
