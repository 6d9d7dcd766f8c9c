// What is special about `etcd grpc-proxy`. The conformance, recipe and rendezvous tests run through
// it too.
#include <future>
#include <string>
#include <vector>

#include "fixtures.h"
#include "support/etcd_proxy.h"

namespace muster::test {
namespace {

class Proxied : public ::testing::Test {
 protected:
  EtcdCluster cluster_;
  EtcdProxy proxy_{cluster_.endpoints()};
  RetryingEtcdClient client_ = ClientOf({proxy_.endpoint()});
  RetryingEtcdClient direct_ = ClientOf(cluster_.endpoints());
};

TEST_F(Proxied, EachWatchGetsItsOwnEventsWhileOthersComeAndGo) {
  const Revision after = Must(direct_.Put("start", "")).revision;
  std::vector<Watcher> watchers;
  for (std::size_t i = 0; i < 30; ++i) {
    watchers.push_back(client_.Watch(KeyRange::Key(std::to_string(i)), {.after = after}));
    if (i % 3 == 1) watchers[i - 1].Cancel();
  }
  Watcher range = client_.Watch(KeyRange::Between("1", "2"), {.after = after});
  for (const char* value : {"a", "b"}) {
    for (std::size_t i = 0; i < watchers.size(); ++i) Must(direct_.Put(std::to_string(i), value));
    for (std::size_t i = 0; i < watchers.size(); ++i) {
      if (i % 3 == 0) continue;
      EXPECT_THAT(NextEvents(watchers[i], 1), ElementsAre(std::to_string(i) + "=" + value));
    }
  }
  EXPECT_THAT(NextEvents(range, 22), ::testing::Each(::testing::StartsWith("1")));
}

// etcd sends a backlog 1,000 revisions at a time. After the first batch, the proxy would take the
// watch for up to date and merge it with the other.
TEST_F(Proxied, ALongBacklogIsWholeBesideALiveWatchOfTheSameRange) {
  constexpr int kPuts = 1'200;
  Watcher live = client_.Watch(KeyRange::Key("k"));
  const Revision start = NextUpdate(live).revision;
  const PutOptions plain{.delivery = Delivery::kAtMostOnce};
  for (int i = 0; i < kPuts; ++i) Must(direct_.Put("k", "", plain));
  NextEvents(live, kPuts);
  Watcher late = client_.Watch(KeyRange::Key("k"), {.after = start});
  EXPECT_EQ(NextEvents(late, kPuts).size(), kPuts);
}

TEST_F(Proxied, ACompactedWatchEndsAloneAndErrorsKeepTheirMeaning) {
  Must(direct_.Put("k", "1"));
  const Revision now = Must(direct_.Put("k", "2")).revision;
  ASSERT_EQ(direct_.Compact(now), absl::OkStatus());
  Watcher old = client_.Watch(KeyRange::Key("k"), {.after = 1});
  Watcher live = client_.Watch(KeyRange::Key("k"), {.after = now});
  EXPECT_TRUE(IsCompacted(old.Next({.timeout = kPatience}).status()));
  Must(direct_.Put("k", "3"));
  EXPECT_THAT(NextEvents(live, 1), ElementsAre("k=3"));
  EXPECT_TRUE(absl::IsOutOfRange(client_.ListAt(KeyRange::Key("k"), now + 99).status()));
}

TEST_F(Proxied, EachRefreshIsAnsweredForItsOwnLeaseAndNoneGoesOnByItself) {
  const RetryingEtcdClient client = client_.WithRetry({.attempt_timeout = 10s, .max_attempts = 2});
  const LeaseId gone{7};
  const std::vector<Lease> leases = {Must(client.GrantLease(600s)), Must(client.GrantLease(700s))};
  for (int round = 0; round < 3; ++round) {
    auto lost = std::async(std::launch::async, [&] { return client.RefreshLease(gone); });
    for (const Lease& lease : leases) EXPECT_EQ(Must(client.RefreshLease(lease.id)).ttl, lease.ttl);
    EXPECT_TRUE(IsLeaseLost(lost.get().status()));
  }
  const LeaseId brief = Must(client.GrantLease(3s)).id;
  Must(client.RefreshLease(brief));
  const double renewals = cluster_.Metric("etcd_debugging_lease_renewed_total");
  ASSERT_TRUE(Eventually([&] { return IsLeaseLost(direct_.TimeToLive(brief).status()); }));
  EXPECT_EQ(cluster_.Metric("etcd_debugging_lease_renewed_total"), renewals);
}

TEST(ProxiedLogin, AUserLimitedToAPrefixWatchesAllOfIt) {
  EtcdCluster cluster({.login = true});
  cluster.AddUser("team", "secret", "/team/");
  const EtcdProxy proxy(cluster.endpoints());
  const RetryingEtcdClient client =
      ClientOf({proxy.endpoint()}, {.user = "team", .password = "secret"});
  Watcher allowed = client.Watch(KeyRange::Prefix("/team/"));
  NextUpdate(allowed);
  Watcher denied = client.Watch(KeyRange::Key("/other"));
  EXPECT_TRUE(absl::IsPermissionDenied(denied.Next({.timeout = kPatience}).status()));
  Must(client.Put("/team/k", "v"));
  EXPECT_THAT(NextEvents(allowed, 1), ElementsAre("/team/k=v"));
}

}  // namespace
}  // namespace muster::test
