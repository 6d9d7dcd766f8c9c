#include "support/test_etcd.h"

#include <cstdlib>
#include <iostream>
#include <random>
#include <sstream>

#include "support/etcd_cluster.h"
#include "support/etcd_programs.h"

namespace muster::test {
namespace {

std::vector<std::string> SharedEndpoints() {
  const char* variable = std::getenv("MUSTER_TEST_ENDPOINTS");
  std::istringstream list(variable == nullptr ? "" : variable);
  std::vector<std::string> endpoints;
  for (std::string item; std::getline(list >> std::ws, item, ',');) {
    const std::size_t scheme_end = item.find("://");
    if (scheme_end != std::string::npos) item.erase(0, scheme_end + 3);
    if (!item.empty()) endpoints.push_back(item);
  }
  return endpoints;
}

}  // namespace

TestEtcd::TestEtcd() : endpoints_(SharedEndpoints()) {
  std::random_device random;
  prefix_ = "/muster-test-" + std::to_string(random()) + "-" + std::to_string(random()) + "/";
  if (endpoints_.empty()) {
    own_ = std::make_unique<EtcdCluster>();
    endpoints_ = own_->endpoints();
  }
}

TestEtcd::~TestEtcd() {
  if (own_) return;
  try {
    OutputOf(Etcdctl({"del", "--prefix", prefix_}));
  } catch (const std::exception& error) {
    std::cerr << "cannot delete the keys under " << prefix_ << ": " << error.what() << '\n';
  }
}

std::string TestEtcd::url() const {
  return "etcd://" + JoinWithCommas(endpoints_) + prefix_.substr(0, prefix_.size() - 1);
}

RunResult TestEtcd::Etcdctl(const std::vector<std::string>& args, const std::string& input) const {
  return RunEtcdctl(endpoints_, args, {.input = input});
}

}  // namespace muster::test
