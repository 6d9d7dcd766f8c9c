// No test here measures time. The attempt timeout is far above the test's patience instead, so only
// a client that notices the fault by itself can pass.
#include <future>
#include <set>

#include "fixtures.h"

namespace muster::test {
namespace {

const RetryPolicy kNoTimeouts{.attempt_timeout = 1h, .total_timeout = 25s};

class Failover : public ::testing::Test {
 protected:
  RetryingEtcdClient ClientOn(int member) {
    return ClientUsing(cluster_.endpoints(), member).WithRetry(kNoTimeouts);
  }

  // Holds a key under a 5 s lease through `member`, runs `fault`, and outwaits the lease.
  void ExpectALeaseToSurvive(int member, const std::function<void()>& fault) {
    const RetryingEtcdClient client = ClientOn(member);
    const Session session = Must(Session::Create(client, {.ttl = 5s}));
    Must(client.Put("held", "yes",
                    {.lease = session.lease().id, .delivery = Delivery::kAtMostOnce}));
    fault();
    const RetryingEtcdClient observer = ClientOf(cluster_.endpoints());
    const LeaseId marker = Must(observer.GrantLease(7s)).id;
    ASSERT_TRUE(Eventually([&] { return IsLeaseLost(observer.TimeToLive(marker).status()); }));
    EXPECT_EQ(ValueOf(observer, "held"), "yes");
    EXPECT_EQ(session.state(), Session::State::kAlive);
  }

  EtcdCluster cluster_{{.members = 3, .peer_relays = true}};
};

TEST_F(Failover, ClientsSpreadOverTheMembers) {
  std::set<std::string> used;
  for (int i = 0; i < 60; ++i) {
    const RetryingEtcdClient client = ClientOf(cluster_.endpoints());
    Must(client.Get("k"));
    used.insert(client.state().endpoint);
  }
  EXPECT_EQ(used.size(), 3);
}

TEST_F(Failover, CallsLeaveAFrozenFollower) {
  const int follower = cluster_.Follower();
  const RetryingEtcdClient client = ClientOn(follower);
  Must(client.Put("k", "1"));
  cluster_.Freeze(follower);
  Must(client.Put("k", "2"));
  EXPECT_NE(client.state().endpoint, cluster_.endpoint(follower));
  cluster_.Thaw(follower);
  cluster_.WaitHealthy();
  EXPECT_EQ(Must(client.Get("k")).kv.value().version, 2);
}

TEST_F(Failover, AWriteThatAFrozenLeaderSwallowedIsSentAgain) {
  const RetryingEtcdClient client = ClientOn(cluster_.Follower());
  Must(client.Put("k", "1"));
  const LogCapture log;
  cluster_.Freeze(cluster_.Leader());
  EXPECT_TRUE(Must(client.CompareAndSwap("k", "1", "2")).swapped);
  EXPECT_EQ(log.Count("request timed out"), 0) << "it waited for the server to give up";
}

TEST_F(Failover, CallsAndWatchesLeaveAMemberThatIsCutOffFromItsPeers) {
  const int leader = cluster_.Leader();
  const RetryingEtcdClient writer = ClientOn(leader);
  Watcher watcher = ClientOn(leader).Watch(KeyRange::Key("k"));
  NextUpdate(watcher);
  cluster_.Isolate(leader);
  Must(writer.Put("k", "v"));
  EXPECT_THAT(NextEvents(watcher, 1), ElementsAre("k=v"));
}

TEST_F(Failover, AClientThatOnlyWatchesLeavesAFrozenMember) {
  const int follower = cluster_.Follower();
  Watcher watcher = ClientOn(follower).Watch(KeyRange::Key("k"));
  NextUpdate(watcher);
  cluster_.Freeze(follower);
  OutputOf(cluster_.Etcdctl({"put", "k", "v"}));
  EXPECT_THAT(NextEvents(watcher, 1), ElementsAre("k=v"));
}

// As one with a stalled disk does.
TEST_F(Failover, AMemberThatAnswersOnlyStatusRequestsIsLeftAndReported) {
  Relay relay(cluster_.endpoint(0));
  const Strings endpoints = {relay.endpoint(), cluster_.endpoint(1), cluster_.endpoint(2)};
  const RetryingEtcdClient client = ClientUsing(endpoints, 0).WithRetry(kNoTimeouts);
  relay.SwallowRequests("/muster/");
  Must(client.Put("k", "v"));
  EXPECT_NE(client.state().endpoint, relay.endpoint());
  EXPECT_THAT(Must(client.Health({.timeout = 4s}))[0].error.ToString(), HasSubstr("no data"));
}

TEST_F(Failover, WithoutAQuorumItReportsDegradedAndResumesByItself) {
  const int leader = cluster_.Leader();
  const int survivor = (leader + 1) % 3;
  const RetryingEtcdClient client = ClientOn(survivor).WithRetry({});
  Recorder<Phase> phases;
  const Subscription subscription =
      client.SubscribeToState([&](const ConnectionState& state) { phases.Add(state.phase); });
  Must(client.Put("k", "1"));
  cluster_.Kill(leader);
  cluster_.Kill((leader + 2) % 3);
  auto put = std::async(std::launch::async, [&] { return client.Put("k", "2"); });
  ASSERT_TRUE(Eventually([&] { return phases.items().back() == Phase::kDegraded; }));
  EXPECT_THAT(client.state().detail, AllOf(HasSubstr("no leader"), HasSubstr("refused")));
  cluster_.StartAll();
  Must(put.get());
  EXPECT_EQ(Must(client.Get("k")).kv.value().version, 2);
  EXPECT_TRUE(Eventually([&] { return phases.items().back() == Phase::kConnected; }));
}

TEST_F(Failover, ALeaseSurvivesTheFreezingOfItsMember) {
  const int follower = cluster_.Follower();
  ExpectALeaseToSurvive(follower, [&] { cluster_.Freeze(follower); });
}

TEST_F(Failover, ALeaseSurvivesTheFreezingOfTheLeader) {
  ExpectALeaseToSurvive(cluster_.Follower(), [&] { cluster_.Freeze(cluster_.Leader()); });
}

TEST_F(Failover, ALeaseSurvivesTheDeathOfTheLeader) {
  const int leader = cluster_.Leader();
  ExpectALeaseToSurvive(leader, [&] { cluster_.Kill(leader); });
}

TEST_F(Failover, ALeaseSurvivesARollingRestart) {
  ExpectALeaseToSurvive(0, [&] {
    for (int member = 0; member < 3; ++member) {
      cluster_.Stop(member);
      cluster_.Start(member);
    }
  });
}

TEST_F(Failover, ASlowButHealthyClusterMakesProgressWithNothingDropped) {
  std::vector<std::unique_ptr<Relay>> relays;
  Strings endpoints;
  for (const std::string& endpoint : cluster_.endpoints()) {
    relays.push_back(std::make_unique<Relay>(endpoint));
    relays.back()->DelayReplies(2s);
    endpoints.push_back(relays.back()->endpoint());
  }
  const LogCapture log;
  const RetryingEtcdClient client = ClientOf(endpoints);
  Watcher watcher = client.Watch(KeyRange::Key("k"), {.after = 1});
  Must(client.Put("k", "v"));
  EXPECT_THAT(NextEvents(watcher, 1), ElementsAre("k=v"));
  EXPECT_EQ(log.Count("retrying"), 0);
}

using Silence = RelayedEtcd;

TEST_F(Silence, StalledBytesShowAsDisconnectedWithTheAgeOfTheView) {
  EXPECT_EQ(client_.state().phase, Phase::kIdle);
  Watcher watcher = client_.Watch(KeyRange::Key("k"));
  NextUpdate(watcher);
  EXPECT_EQ(client_.state().phase, Phase::kConnected);
  relay_.Stall();
  Must(direct_.Put("k", "v"));
  ASSERT_TRUE(Eventually([&] { return client_.state().phase == Phase::kDisconnected; }));
  EXPECT_THAT(client_.state().detail, HasSubstr("no answer"));
  EXPECT_GE(client_.state().silence.value(), 5s);
  relay_.Heal();
  EXPECT_THAT(NextEvents(watcher, 1), ElementsAre("k=v"));
}

}  // namespace
}  // namespace muster::test
