#include <future>

#include "fixtures.h"

namespace muster::test {
namespace {

class Watch : public RelayedEtcd {
 protected:
  void Disconnect() {
    relay_.RefuseConnections();
    relay_.CutConnections();
  }
  Revision Put(const std::string& key, const std::string& value) {
    return Must(direct_.Put(key, value, {.delivery = Delivery::kAtMostOnce})).revision;
  }
  double OnServer() { return cluster_.Metric("etcd_debugging_mvcc_watcher_total"); }
};

TEST_F(Watch, AllWatchesShareOneStreamAndSoDoAllKeepAlives) {
  std::vector<Watcher> watchers;
  std::vector<Session> sessions;
  for (int i = 0; i < 50; ++i) {
    watchers.push_back(client_.Watch(KeyRange::Key("k")));
    sessions.push_back(Must(Session::Create(client_, {.ttl = 30s})));
    Must(client_.RefreshLease(sessions.back().lease().id));
  }
  for (Watcher& watcher : watchers) NextUpdate(watcher);
  EXPECT_EQ(cluster_.Metric("grpc_server_started_total", R"(grpc_method="Watch")"), 1);
  EXPECT_EQ(cluster_.Metric("grpc_server_started_total", R"(grpc_method="LeaseKeepAlive")"), 1);
  EXPECT_EQ(OnServer(), 50);
  watchers.erase(watchers.begin() + 1, watchers.end());
  EXPECT_TRUE(Eventually([&] { return OnServer() == 1; }));
}

TEST_F(Watch, ABacklogOfSeveralBatchesSurvivesBreaksInTheMiddle) {
  Watcher watcher = client_.Watch(KeyRange::Key("k"), {.after = Put("start", "")});
  Disconnect();
  Strings expected;
  for (int i = 0; i < 2'500; ++i) {
    Put("k", std::to_string(i));
    expected.push_back("k=" + std::to_string(i));
  }
  relay_.Heal();
  Strings seen;
  while (seen.size() < expected.size()) {
    for (const std::string& event : NextEvents(watcher, 1)) seen.push_back(event);
    relay_.CutConnections();
  }
  EXPECT_EQ(seen, expected);
}

TEST_F(Watch, FragmentsAreJoinedIntoWholeRevisions) {
  // Each transaction is 900 kB, so etcd's cut at 2 MB falls inside one.
  Watcher watcher = client_.Watch(KeyRange::Prefix("f/"));
  NextUpdate(watcher);
  const Revision start = Put("f/large", std::string(180'000, 'x'));  // It now asks for fragments.
  NextUpdate(watcher);
  Disconnect();
  for (int round = 0; round < 8; ++round) {
    Txn txn;
    for (const char* key : {"f/a", "f/b", "f/c", "f/d", "f/e"}) {
      txn.then.push_back(Op::Put(key, std::string(180'000, 'x')));
    }
    Must(direct_.Commit(txn, {.delivery = Delivery::kAtMostOnce}));
  }
  relay_.Heal();
  int updates = 0;
  for (Revision at = start; at < start + 8; ++updates) {
    const WatchUpdate update = NextUpdate(watcher);
    EXPECT_EQ(std::ssize(update.events), 5 * (update.revision - at));
    at = update.revision;
  }
  EXPECT_GT(updates, 1);
}

TEST_F(Watch, CompactionGivesANewSnapshotOrAnError) {
  const Revision start = Put("w/old", "1");
  Watcher snapshots = client_.Watch(KeyRange::Prefix("w/"));
  Watcher events = client_.Watch(KeyRange::Prefix("w/"), {.after = start});
  NextUpdate(snapshots);
  Disconnect();
  Put("w/new", "2");
  ASSERT_EQ(direct_.Compact(Must(direct_.Delete("w/old")).revision), absl::OkStatus());
  relay_.Heal();
  const WatchUpdate update = NextUpdate(snapshots);
  EXPECT_THAT(Pairs(update.snapshot.value()), ElementsAre("w/new=2"));
  EXPECT_FALSE(update.store_reset);
  EXPECT_TRUE(IsCompacted(events.Next({.timeout = kPatience}).status()));
  Put("w/next", "3");
  EXPECT_THAT(NextEvents(snapshots, 1), ElementsAre("w/next=3"));
}

TEST_F(Watch, ProgressLetsAnIdleWatchResumePastACompaction) {
  Watcher watcher = client_.Watch(KeyRange::Key("k"), {.after = Put("start", "")});
  for (int round = 0; round < 2; ++round) {
    Put("other", "");
    const Revision newest = Put("other", "");
    // The second time, where it stood is compacted before it asks.
    ASSERT_EQ(direct_.Compact(round == 0 ? 1 : newest), absl::OkStatus());
    watcher.RequestProgress();
    EXPECT_EQ(NextUpdate(watcher).revision, newest);
  }
  Disconnect();
  Put("k", "v");
  relay_.Heal();
  EXPECT_THAT(NextEvents(watcher, 1), ElementsAre("k=v"));
}

TEST_F(Watch, APreviousValueThatWasCompactedIsNotLeftOutSilently) {
  const Revision start = Put("k", "1");
  ASSERT_EQ(direct_.Compact(Put("other", "")), absl::OkStatus());
  const Revision second = Put("k", "2");
  Watcher kept = client_.Watch(KeyRange::Key("k"), {.after = second - 1, .previous = true});
  EXPECT_EQ(NextUpdate(kept).events.at(0).previous.value().mod_revision, start);
  ASSERT_EQ(direct_.Compact(second), absl::OkStatus());
  Watcher lost = client_.Watch(KeyRange::Key("k"), {.after = second - 1, .previous = true});
  EXPECT_TRUE(IsCompacted(lost.Next({.timeout = kPatience}).status()));
}

TEST_F(Watch, ACompactedWatchIsNotLeftOnTheServer) {
  const Revision start = Put("k", "1");
  Put("k", "2");
  ASSERT_EQ(direct_.Compact(Put("k", "3")), absl::OkStatus());
  Watcher lasting = client_.Watch(KeyRange::Key("keeps the stream open"));
  NextUpdate(lasting);
  for (int i = 0; i < 3; ++i) {
    Watcher late = client_.Watch(KeyRange::Key("k"), {.after = start});
    ASSERT_TRUE(IsCompacted(late.Next({.timeout = kPatience}).status()));
  }
  Put("keeps the stream open", "v");
  NextEvents(lasting, 1);
  EXPECT_TRUE(Eventually([&] { return OnServer() == 1; })) << OnServer();
}

TEST_F(Watch, ADeleteAtTheCompactionRevisionIsNotMissedSilently) {
  const Revision put = Put("k", "v");
  const Revision deleted = Must(direct_.Delete("k", {.delivery = Delivery::kAtMostOnce})).revision;
  ASSERT_EQ(deleted, put + 1);
  OutputOf(cluster_.Etcdctl({"compact", "--physical", std::to_string(deleted)}));
  Watcher watcher = client_.Watch(KeyRange::Key("k"), {.after = put});
  EXPECT_TRUE(IsCompacted(watcher.Next({.timeout = kPatience}).status()));
}

TEST_F(Watch, AFutureRevisionWaitsAndIsNoReset) {
  const Revision now = Put("k", "0");
  Watcher watcher = client_.Watch(KeyRange::Key("k"), {.after = now + 2});
  ASSERT_TRUE(Eventually([&] { return OnServer() == 1; }));
  relay_.CutConnections();
  for (const char* value : {"1", "2", "3"}) Put("k", value);
  EXPECT_THAT(NextEvents(watcher, 1), ElementsAre("k=3"));
}

class Restore : public Watch, public ::testing::WithParamInterface<EtcdCluster::ClusterId> {};

TEST_P(Restore, IsNoticed) {
  const Revision start = Put("w/kept", "1");
  const std::string snapshot = cluster_.SaveSnapshot();
  Watcher snapshots = client_.Watch(KeyRange::Prefix("w/"));
  Watcher events = client_.Watch(KeyRange::Prefix("w/"), {.after = start});
  NextUpdate(snapshots);
  for (int i = 0; i < 100; ++i) Put("w/undone", "");
  NextEvents(snapshots, 100);
  NextEvents(events, 100);
  Disconnect();
  cluster_.RestoreSnapshot(snapshot, GetParam());
  Must(direct_.Put("w/new", "2"));
  relay_.Heal();
  const WatchUpdate update = NextUpdate(snapshots);
  EXPECT_TRUE(update.store_reset);
  EXPECT_THAT(Pairs(update.snapshot.value()), ElementsAre("w/kept=1", "w/new=2"));
  EXPECT_TRUE(IsStoreReset(events.Next({.timeout = kPatience}).status()));
}

INSTANTIATE_TEST_SUITE_P(ClusterId, Restore,
                         ::testing::Values(EtcdCluster::ClusterId::kSame,
                                           EtcdCluster::ClusterId::kNew));

TEST_F(Watch, ASlowConsumerIsSuspendedAndDelaysNoLeaseOrOtherWatch) {
  const Session session = Must(Session::Create(client_, {.ttl = 5s}));
  const Revision start = Put("start", "");
  std::promise<void> go;
  Recorder<std::string> seen;
  const Subscription slow =
      client_.Subscribe(KeyRange::Key("k"), {.after = start, .max_buffered_bytes = 100'000},
                        [&, gate = go.get_future().share()](absl::StatusOr<WatchUpdate> update) {
                          gate.wait_for(2 * kPatience);
                          for (const Event& event : Must(std::move(update)).events) {
                            seen.Add(event.kv.value.substr(0, 3));
                          }
                        });
  Watcher other = client_.Watch(KeyRange::Key("other"), {.after = start});
  ASSERT_TRUE(Eventually([&] { return OnServer() == 2; }));
  Strings expected;
  for (int i = 100; i < 400; ++i) {
    if (i == 120) {
      // The first event occupies the callback, and the next ones fill the buffer.
      Put("other", "1");
      EXPECT_THAT(NextEvents(other, 1), ElementsAre("other=1"));
      EXPECT_TRUE(Eventually([&] { return OnServer() == 1; }));
    }
    expected.push_back(std::to_string(i));
    Put("k", expected.back() + std::string(50'000, 'x'));
    if (i == 100) {
      Put("other", "0");
      NextUpdate(other);
    }
  }
  const LeaseId marker = Must(direct_.GrantLease(6s)).id;
  EXPECT_TRUE(Eventually([&] { return !direct_.TimeToLive(marker).ok(); }));
  EXPECT_EQ(session.state(), Session::State::kAlive);
  EXPECT_LT(relay_.stats().bytes_to_client, 3'000'000) << "of the 15 MB that were written";
  go.set_value();
  ASSERT_TRUE(seen.WaitForSize(expected.size()));
  EXPECT_EQ(seen.items(), expected);
}

}  // namespace
}  // namespace muster::test
