// Several members behind one name or one balancer. As in failover_test.cc, attempts never time out.
#include <string>

#include "fixtures.h"
#include "host_name.h"
#include "support/etcd_programs.h"
#include "support/port.h"
#include "support/process.h"
#include "support/temp_dir.h"

namespace muster::test {
namespace {

RetryingEtcdClient PatientClient(const std::string& endpoint) {
  return ClientOf({endpoint}, {.retry = {.attempt_timeout = 1h, .total_timeout = 25s}});
}

class OneEndpoint : public ::testing::Test {
 protected:
  // Freezes `member`, and outwaits a 5 s lease that `client` holds through it.
  void ExpectALeaseToSurviveFreezing(const RetryingEtcdClient& client, int member) {
    const Session session = Must(Session::Create(client, {.ttl = 5s}));
    Watcher watcher = client.Watch(KeyRange::Key("k"));
    NextUpdate(watcher);
    cluster_.Freeze(member);
    const RetryingEtcdClient observer = ClientOf(cluster_.endpoints());
    const LeaseId marker = Must(observer.GrantLease(7s)).id;
    ASSERT_TRUE(Eventually([&] { return IsLeaseLost(observer.TimeToLive(marker).status()); }));
    EXPECT_EQ(observer.TimeToLive(session.lease().id).status(), absl::OkStatus());
    Must(client.Put("k", "v"));
    EXPECT_THAT(NextEvents(watcher, 1), ElementsAre("k=v"));
  }

  // A balancer's targets, such that the first two connections go to `member`.
  Strings TwiceTo(int member) const {
    const std::string bad = cluster_.endpoint(member);
    return {bad, bad, cluster_.endpoint((member + 1) % 3), cluster_.endpoint((member + 2) % 3)};
  }

  EtcdCluster cluster_{{.members = 3, .peer_relays = true}};
};

TEST_F(OneEndpoint, ALeaseSurvivesAFrozenMemberBehindOneName) {
  const HostName name(cluster_.endpoints());
  const RetryingEtcdClient client = PatientClient(name.endpoint());
  Must(client.Get("k"));
  EXPECT_EQ(client.state().endpoint, name.endpoint());
  ExpectALeaseToSurviveFreezing(client, name.TargetInUse());
}

TEST_F(OneEndpoint, ALeaseSurvivesAFrozenMemberBehindABalancer) {
  const int follower = cluster_.Follower();
  const Relay balancer(TwiceTo(follower));
  ExpectALeaseToSurviveFreezing(PatientClient(balancer.endpoint()), follower);
}

TEST_F(OneEndpoint, ANewConnectionThatStallsIsDialledAgain) {
  const int follower = cluster_.Follower();
  const Relay balancer(TwiceTo(follower));
  cluster_.Freeze(follower);
  // gRPC by itself would wait for 10 s on each of the two.
  Must(PatientClient(balancer.endpoint()).Put("k", "v", {.call = {.timeout = 15s}}));
}

TEST_F(OneEndpoint, AMemberWithoutALeaderIsLeft) {
  const int follower = cluster_.Follower();
  const Relay balancer(TwiceTo(follower));
  const RetryingEtcdClient client = PatientClient(balancer.endpoint());
  Must(client.Put("k", "1"));
  cluster_.Isolate(follower);
  ASSERT_TRUE(
      Eventually([&] { return cluster_.Metric("etcd_server_has_leader", "", follower) == 0; }));
  EXPECT_TRUE(Must(client.CompareAndSwap("k", "1", "2")).swapped);
}

TEST(Learner, IsLeftBehindABalancerAndBehindOneName) {
  const EtcdCluster cluster;
  const Port peer, clients;
  const TempDir dir;
  const std::string peer_url = "http://" + peer.address(), url = "http://" + clients.address();
  const std::string added = OutputOf(
      cluster.Etcdctl({"member", "add", "learner", "--learner", "--peer-urls=" + peer_url}));
  const std::string label = "ETCD_INITIAL_CLUSTER=\"";
  const std::size_t start = added.find(label) + label.size();
  const Process learner({EtcdProgram(), "--name=learner", "--data-dir=" + dir / "data",
                         "--initial-cluster=" + added.substr(start, added.find('"', start) - start),
                         "--initial-cluster-state=existing", "--listen-peer-urls=" + peer_url,
                         "--initial-advertise-peer-urls=" + peer_url, "--listen-client-urls=" + url,
                         "--advertise-client-urls=" + url});
  const RetryingEtcdClient only = ClientOf({clients.address()});
  ASSERT_TRUE(Eventually([&] {
    return ErrorOf(only.Get("k", {.call = {.timeout = 1s}})).find("learner") != std::string::npos;
  })) << learner.err();

  const Strings targets = {clients.address(), clients.address(), cluster.endpoint()};
  const Relay balancer(targets);
  Must(PatientClient(balancer.endpoint()).Put("k", "v"));
  const HostName name(targets);
  EXPECT_EQ(ValueOf(PatientClient(name.endpoint()), "k"), "v");
}

TEST(HostName, IsFollowedToNewAddressesAndIsWhatTlsVerifies) {
  const EtcdCluster cluster({.tls = true});
  HostName name({});
  const RetryingEtcdClient client =
      ClientOf({name.endpoint()}, {.tls = TlsOptions{cluster.certificates().ca}});
  EXPECT_THAT(ErrorOf(client.Get("k", {.call = {.retry = RetryPolicy::Fixed(1, 0s)}})),
              HasSubstr("does not resolve"));
  for (const char* value : {"1", "2"}) {
    name.MoveTo(cluster.endpoints());  // The certificate lists none of these addresses.
    Must(client.Put("k", value));
  }
}

}  // namespace
}  // namespace muster::test
