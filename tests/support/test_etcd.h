#pragma once

#include <memory>
#include <string>
#include <vector>

#include "support/process.h"

namespace muster::test {

class EtcdCluster;

// An etcd for tests that inject no faults: the one named in MUSTER_TEST_ENDPOINTS, else a member of
// its own. It may be shared, so keep to prefix(); those keys are deleted on destruction.
class TestEtcd {
 public:
  TestEtcd();
  ~TestEtcd();

  const std::vector<std::string>& endpoints() const { return endpoints_; }  // Each "host:port".
  const std::string& prefix() const { return prefix_; }  // "/muster-test-<unique>/"
  std::string url() const;  // "etcd://", the endpoints, and prefix() as the directory.
  RunResult Etcdctl(const std::vector<std::string>& args, const std::string& input = "") const;

 private:
  std::unique_ptr<EtcdCluster> own_;
  std::vector<std::string> endpoints_;
  std::string prefix_;
};

}  // namespace muster::test
