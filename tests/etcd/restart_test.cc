// Every call starts while etcd is down, and must come through its restart.
#include <functional>
#include <future>
#include <map>

#include "fixtures.h"

namespace muster::test {
namespace {

TEST(Restart, EveryCallComesThrough) {
  EtcdCluster cluster;
  const RetryingEtcdClient client = ClientOf(cluster.endpoints());
  for (const char* key : {"get", "put", "del", "cas", "list/a", "list/b", "gone/a", "gone/b"}) {
    Must(client.Put(key, "old"));
  }
  const Revision before = Must(client.Get("get")).revision;
  const LeaseId kept = Must(client.GrantLease(600s)).id;
  const LeaseId revoked = Must(client.GrantLease(600s)).id;
  const std::map<std::string, std::function<bool()>> calls = {
      {"Get", [&] { return ValueOf(client, "get") == "old"; }},
      {"Put",
       [&] { return Must(client.Put("put", "new", {.previous = true})).previous.size() == 1; }},
      {"Delete", [&] { return Must(client.Delete("del")).deleted == 1; }},
      {"GetPrefix", [&] { return Must(client.GetPrefix("list/")).kvs.size() == 2; }},
      {"Scan",
       [&] { return Must(client.Scan(KeyRange::Prefix("l"), [](auto) { return true; })) > 0; }},
      {"ListAt", [&] { return Must(client.ListAt(KeyRange::Prefix("gone/"), before)).count == 2; }},
      {"DeletePrefix", [&] { return Must(client.DeletePrefix("gone/")).deleted == 2; }},
      {"Swap", [&] { return Must(client.CompareAndSwap("cas", "old", "new")).swapped; }},
      {"Create", [&] { return Must(client.CompareAndSwap("new", std::nullopt, "v")).swapped; }},
      {"Commit",
       [&] {
         return Must(client.Commit({{Condition::Absent("txn")}, {Op::Put("txn", "v")}})).succeeded;
       }},
      {"Grant", [&] { return Must(client.GrantLease(60s, {.id = LeaseId{7}})).id == LeaseId{7}; }},
      {"Refresh", [&] { return Must(client.RefreshLease(kept)).ttl == 600s; }},
      {"TimeToLive", [&] { return Must(client.TimeToLive(kept)).remaining > 500s; }},
      {"Revoke", [&] { return client.RevokeLease(revoked).ok(); }},
      {"Session", [&] { return Must(Session::Create(client)).state() == Session::State::kAlive; }},
      {"Compact", [&] { return client.Compact(2).ok(); }},
      {"Members", [&] { return Must(client.Members()).size() == 1; }},
      {"FirstConnection", [&] { return ValueOf(ClientOf(cluster.endpoints()), "get") == "old"; }},
  };

  cluster.Kill();
  const LogCapture log;
  std::map<std::string, std::future<bool>> results;
  for (const auto& [name, call] : calls) results[name] = std::async(std::launch::async, call);
  // The log is throttled, so by its third line every call has had a second of failures.
  ASSERT_TRUE(Eventually([&] { return log.Count("retrying") >= 3; }));
  for (auto& [name, result] : results) {
    EXPECT_EQ(result.wait_for(0s), std::future_status::timeout) << name;
  }
  cluster.Start();
  for (auto& [name, result] : results) EXPECT_TRUE(result.get()) << name;
  EXPECT_EQ(Must(client.Get("put")).kv.value().version, 2);
  EXPECT_TRUE(IsLeaseLost(client.TimeToLive(revoked).status()));
}

TEST(Restart, TheLastErrorSaysWhatWasTried) {
  EtcdCluster cluster;
  cluster.Kill();
  const auto result =
      ClientOf(cluster.endpoints(), {.retry = RetryPolicy::Fixed(3, 10ms)}).Put("k", "v");
  EXPECT_TRUE(IsUnreachable(result.status()));
  EXPECT_FALSE(IsOutcomeUnknown(result.status()));
  EXPECT_THAT(ErrorOf(result),
              AllOf(HasSubstr("Put \"k\""), HasSubstr("connection refused"),
                    HasSubstr("3 attempts in "), HasSubstr("tried " + cluster.endpoint())));
}

using Outage = RelayedEtcd;

TEST_F(Outage, AWatchAndASessionComeThroughARestartWhole) {
  const Session session = Must(Session::Create(client_, {.ttl = 5s}));
  Must(client_.Put("held", "", {.lease = session.lease().id}));
  Watcher watcher = client_.Watch(KeyRange::Prefix("w/"));
  ASSERT_THAT(NextEvents(watcher, 1), ElementsAre("snapshot"));
  Must(direct_.Put("w/before", "1"));
  ASSERT_THAT(NextEvents(watcher, 1), ElementsAre("w/before=1"));

  relay_.RefuseConnections();
  cluster_.Restart();
  Must(direct_.Put("w/during", "2"));
  Must(direct_.Delete("w/before"));
  relay_.Heal();
  Must(client_.Put("w/after", "3"));
  EXPECT_THAT(NextEvents(watcher, 3), ElementsAre("w/during=2", "-w/before", "w/after=3"));

  // A lease that nobody refreshes marks when the session's own would have run out.
  const LeaseId marker = Must(direct_.GrantLease(7s)).id;
  ASSERT_TRUE(Eventually([&] { return !direct_.TimeToLive(marker).ok(); }));
  EXPECT_EQ(ValueOf(direct_, "held"), "");
  EXPECT_EQ(session.state(), Session::State::kAlive);
}

TEST_F(Outage, ALeaseIsInDoubtWhileEtcdIsDownAndLostOnceWhenItSaysSo) {
  using State = Session::State;
  const Session session = Must(Session::Create(client_, {.ttl = 3s}));
  Recorder<State> states;
  const Subscription subscription = session.Subscribe([&](State state) { states.Add(state); });
  cluster_.Kill();
  ASSERT_TRUE(states.WaitForSize(2));
  cluster_.Start();
  ASSERT_TRUE(states.WaitForSize(3));
  cluster_.Kill();
  ASSERT_TRUE(states.WaitForSize(4));
  EXPECT_FALSE(session.lost().stop_requested());
  cluster_.Wipe();
  ASSERT_TRUE(Eventually([&] { return session.lost().stop_requested(); }));
  client_.Close();
  EXPECT_THAT(states.items(), ElementsAre(State::kAlive, State::kInDoubt, State::kAlive,
                                          State::kInDoubt, State::kLost));
}

TEST_F(Outage, AWaitThatTimesOutSaysWhetherTheStoreWasThere) {
  Watcher watcher = client_.Watch(KeyRange::Key("k"));
  NextUpdate(watcher);
  const absl::Status quiet = watcher.Next({.timeout = 1ms}).status();
  EXPECT_TRUE(absl::IsDeadlineExceeded(quiet) && !IsUnreachable(quiet));
  cluster_.Kill();
  ASSERT_TRUE(Eventually([&] { return client_.state().phase == Phase::kDisconnected; }));
  EXPECT_TRUE(IsUnreachable(watcher.Next({.timeout = 1ms}).status()));
}

TEST_F(Outage, AGrantThatLandsLateCannotBringARevokedLeaseBack) {
  relay_.HoldNextRequest("");
  const LeaseId id = Must(client_.GrantLease(60s)).id;
  ASSERT_EQ(client_.RevokeLease(id), absl::OkStatus());
  EXPECT_EQ(relay_.ReleaseHeld(), 1);
  EXPECT_TRUE(IsLeaseLost(direct_.TimeToLive(id).status()));
}

TEST_F(Outage, AGrantWhoseReplyIsLostLeavesNoStrayLease) {
  relay_.DropNextReply("");
  Must(client_.GrantLease(600s));
  EXPECT_EQ(relay_.stats().replies_dropped, 1);
  EXPECT_TRUE(Eventually([&] {
    return cluster_.Etcdctl({"lease", "list"}).out.starts_with("found 1 ");
  }));
}

TEST_F(Outage, AGrantOrRevokeWhoseReplyIsLostStillSucceeds) {
  Must(client_.Get("connect"));
  relay_.DropNextReply("");
  const Lease lease = Must(client_.GrantLease(60s, {.id = LeaseId{42}}));
  EXPECT_EQ(lease.ttl, 60s);
  EXPECT_TRUE(absl::IsAlreadyExists(client_.GrantLease(60s, {.id = lease.id}).status()));
  relay_.DropNextReply("\x08\x2a");  // The id on the wire.
  EXPECT_EQ(client_.RevokeLease(lease.id), absl::OkStatus());
  EXPECT_EQ(relay_.stats().replies_dropped, 2);
}

}  // namespace
}  // namespace muster::test
