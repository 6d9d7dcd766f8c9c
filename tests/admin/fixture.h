#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "etcd/fixtures.h"
#include "muster/etcd_admin.h"
#include "support/etcd_programs.h"
#include "support/port.h"

namespace muster::test {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }
template <class T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER(Succeeds, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).ok();
}

// `is` is a predicate such as absl::IsNotFound.
MATCHER_P2(FailsWith, is, text, std::string("fails so, saying ") + text) {
  *result_listener << StatusOf(arg);
  return is(StatusOf(arg)) && StatusOf(arg).ToString().find(text) != std::string::npos;
}

// A member that the test adds to an EtcdCluster of one.
class Newcomer {
 public:
  std::string peer_url() const { return "http://" + peer_.address(); }
  std::string endpoint() const { return clients_.address(); }
  Process& process() { return *process_; }

  // Once it has been added. `first` is the cluster's only other member.
  void Start(const MemberInfo& first) {
    process_.emplace(Strings{
        EtcdProgram(), "--name=newcomer", "--data-dir=" + dir_ / "data",
        "--initial-cluster=" + first.name + "=" + first.peer_urls.at(0) + ",newcomer=" + peer_url(),
        "--initial-cluster-state=existing", "--listen-peer-urls=" + peer_url(),
        "--initial-advertise-peer-urls=" + peer_url(), "--listen-client-urls=http://" + endpoint(),
        "--advertise-client-urls=http://" + endpoint(), "--bcrypt-cost=4"});
  }

 private:
  Port peer_, clients_;
  TempDir dir_;
  std::optional<Process> process_;
};

// One member, an admin that reaches it through a relay, and one that reaches it directly.
class Administered : public ::testing::Test {
 protected:
  explicit Administered(ClusterOptions options = {}) : cluster_(std::move(options)) {}

  // Drops the reply to the next request that contains `text`, which `call` has to send.
  template <class Call>
  auto LosingReply(const std::string& text, Call call) {
    const int before = relay_.stats().replies_dropped;
    relay_.DropNextReply(text);
    auto result = call();
    EXPECT_EQ(relay_.stats().replies_dropped, before + 1);
    return result;
  }

  double Requests(const std::string& method) const {
    return cluster_.Metric("grpc_server_started_total", "grpc_method=\"" + method + "\"");
  }

  const EtcdOptions root_{.user = kRootUser, .password = kRootPassword};
  EtcdCluster cluster_;
  Relay relay_{cluster_.endpoint()};
  RetryingEtcdClient client_ = ClientOf(cluster_.endpoints(), root_);
  EtcdAdmin admin_{ClientOf({relay_.endpoint()}, root_)};
  EtcdAdmin direct_{client_};
};

// An id as it is in a request.
inline std::string Varint(std::uint64_t id) {
  std::string bytes;
  for (; id >= 0x80; id >>= 7) bytes += static_cast<char>(id | 0x80);
  return bytes + static_cast<char>(id);
}

}  // namespace muster::test
