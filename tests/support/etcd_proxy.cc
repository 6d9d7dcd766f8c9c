#include "support/etcd_proxy.h"

#include <stdexcept>

#include "support/etcd_programs.h"
#include "support/eventually.h"
#include "support/socket.h"

namespace muster::test {

EtcdProxy::EtcdProxy(const std::vector<std::string>& members)
    : process_({EtcdProgram(), "grpc-proxy", "start", "--endpoints=" + JoinWithCommas(members),
                "--listen-addr=" + endpoint(), "--advertise-client-url=" + endpoint(),
                "--data-dir=" + dir_ / "proxy"}) {
  const auto serves = [&] { return HttpGet(endpoint(), "/metrics").has_value(); };
  if (!Eventually([&] { return !process_.Running() || serves(); }) || !process_.Running()) {
    throw std::runtime_error("etcd grpc-proxy did not start:\n" + process_.err());
  }
}

}  // namespace muster::test
