#include "soak/faulty_cluster.h"

namespace muster::soak {

// Frequent snapshots keep a member's restart as quick at the end as at the start.
FaultyCluster::FaultyCluster() : etcd_({.members = 3, .flags = {"--snapshot-count=5000"}}) {
  for (const std::string& endpoint : etcd_.endpoints()) relays_.emplace_back(endpoint);
}

std::vector<std::string> FaultyCluster::endpoints() const {
  std::vector<std::string> all;
  for (const test::Relay& relay : relays_) all.push_back(relay.endpoint());
  return all;
}

test::RelayStats FaultyCluster::relay_totals() const {
  test::RelayStats totals;
  for (const test::Relay& relay : relays_) {
    const test::RelayStats stats = relay.stats();
    totals.open_sockets += stats.open_sockets;
    totals.streams += stats.streams;
    totals.replies_dropped += stats.replies_dropped;
    totals.requests_held += stats.requests_held;
  }
  return totals;
}

std::string FaultyCluster::Suffer(const std::function<void()>& meanwhile) {
  const auto kill = [&](int member) {
    etcd_.Kill(member);
    meanwhile();
    etcd_.StartAll();
  };
  const auto freeze = [&](int member) {
    etcd_.Freeze(member);
    meanwhile();
    etcd_.Thaw(member);
    etcd_.WaitHealthy();
  };
  const auto in_relays = [&](void (test::Relay::*arm)(std::string)) {
    for (test::Relay& relay : relays_) {
      for (const char* text : {"counter", "burst/", "/jobs/", "holds/"}) (relay.*arm)(text);
    }
    meanwhile();
    for (test::Relay& relay : relays_) {
      relay.Heal();
      relay.ReleaseHeld();
    }
  };
  switch (faults_++ % 7) {
    case 0:
      in_relays(&test::Relay::DropNextReply);
      return "replies lost";
    case 1:
      kill(etcd_.Leader());
      return "leader killed";
    case 2:
      freeze(etcd_.Follower());
      return "follower frozen";
    case 3:
      in_relays(&test::Relay::HoldNextRequest);
      return "requests late";
    case 4:
      freeze(etcd_.Leader());
      return "leader frozen";
    case 5:
      kill(etcd_.Follower());
      return "follower killed";
    default:
      etcd_.KillAll();
      etcd_.StartAll();
      return "all restarted";
  }
}

void FaultyCluster::Compact() {
  const double revision = etcd_.Metric("etcd_debugging_mvcc_current_revision");
  // A busy machine can make it time out, and the next one does as well.
  etcd_.Etcdctl({"compact", std::to_string(static_cast<std::int64_t>(revision))});
}

}  // namespace muster::soak
