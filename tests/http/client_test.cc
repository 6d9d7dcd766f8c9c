// A Store on the embedded master, when things go wrong; and who hosts it.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <future>
#include <latch>
#include <optional>
#include <vector>

#include "muster/connect.h"
#include "muster/http_server.h"
#include "muster/session.h"
#include "support/eventually.h"
#include "support/port.h"
#include "support/process.h"
#include "support/relay.h"
#include "support/test_etcd.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

class HttpClient : public ::testing::Test {
 protected:
  void Start(const MemoryStoreOptions& options = {}) {
    server_.reset();
    server_ = HttpStoreServer::Start({.listen = port_.address(), .store = options}).value();
  }
  void SetUp() override { Start(); }
  Store Direct() const { return Connect(port_.address()).value(); }
  std::int64_t Version(const std::string& key) const {
    return Direct().Get(key).value().kv.value_or(KeyValue{}).version;
  }

  Port port_;
  std::optional<HttpStoreServer> server_;
  Relay relay_{port_.address()};
  Store store_ = Connect(relay_.endpoint()).value();
};

TEST_F(HttpClient, AResentWriteAppliesOnceAndItsAnswerIsTrue) {
  relay_.DropNextReply("commit");
  EXPECT_TRUE(store_.CompareAndSwap("k", std::nullopt, "1").value().swapped);
  relay_.DropNextReply("commit");
  EXPECT_EQ(store_.Delete("k", {.previous = true}).value().previous.at(0).value, "1");
  relay_.DropNextReply("grant");
  EXPECT_TRUE(store_.GrantLease(60s).ok());
  EXPECT_EQ(relay_.stats().replies_dropped, 3);

  relay_.HoldNextRequest("commit");
  ASSERT_TRUE(store_.Put("k", "early").ok());
  ASSERT_TRUE(store_.Put("k", "later").ok());
  ASSERT_EQ(relay_.ReleaseHeld(), 1);
  EXPECT_EQ(Version("k"), 2);
}

TEST_F(HttpClient, OtherDeliveriesRepeatOrGiveUp) {
  relay_.DropNextReply("commit");
  ASSERT_TRUE(store_.Put("twice", "", {.delivery = Delivery::kAtLeastOnce}).ok());
  EXPECT_EQ(Version("twice"), 2);
  relay_.DropNextReply("commit");
  EXPECT_TRUE(
      IsOutcomeUnknown(store_.Put("once", "", {.delivery = Delivery::kAtMostOnce}).status()));
  EXPECT_EQ(Version("once"), 1);
}

TEST_F(HttpClient, AWriteWhoseReceiptWasDroppedIsNeverAppliedAgain) {
  const Store idle = Direct();
  ASSERT_TRUE(idle.Put("big", std::string(1 << 20, 'x')).ok());
  relay_.HoldNextRequest("commit");
  ASSERT_TRUE(store_.Put("k", "v").ok());
  // Each leaves a receipt of 20 MiB, and does not say that it may go.
  Txn txn{.then = std::vector(20, Op::Read(KeyRange::Key("big")))};
  txn.then.push_back(Op::Put("other", ""));
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(Direct().Commit(txn).ok());
  ASSERT_EQ(relay_.ReleaseHeld(), 1);
  EXPECT_EQ(Version("k"), 1);
  EXPECT_EQ(idle.WithRetry(RetryPolicy::Fixed(1, 0ms)).Put("k", "v").status(), absl::OkStatus());
}

TEST_F(HttpClient, NoMasterIsUnreachableByNameAndAFrozenOneLeavesAWriteInDoubt) {
  ASSERT_TRUE(store_.Get("k").ok());
  relay_.Stall();
  const absl::Status frozen = store_.Put("k", "v", {.call = {.timeout = 300ms}}).status();
  EXPECT_TRUE(IsUnreachable(frozen) && IsOutcomeUnknown(frozen)) << frozen;

  server_.reset();
  const Store store = Direct().WithRetry(RetryPolicy::Fixed(2, 1ms));
  const absl::Status gone = store.Put("k", "v").status();
  EXPECT_TRUE(IsUnreachable(gone) && !IsOutcomeUnknown(gone)) << gone;
  EXPECT_THAT(gone.ToString(), HasSubstr("master at " + port_.address() + ": Connection refused"));
  EXPECT_EQ(store.state().phase, ConnectionState::Phase::kDisconnected);

  auto put = std::async(std::launch::async, [&] { return Direct().Put("late", "v"); });
  Start();
  EXPECT_TRUE(put.get().ok());
}

TEST_F(HttpClient, AWatchResumesAfterACutAndSaysWhenHistoryIsGone) {
  Start({.history_bytes = 2'000});
  const Store direct = Direct();
  Watcher resyncing = store_.Watch(KeyRange::Key("k"));
  Watcher strict = store_.Watch(KeyRange::Key("k"), {.after = resyncing.Next().value().revision});
  relay_.CutConnections();
  ASSERT_TRUE(direct.Put("k", "1").ok());
  EXPECT_EQ(resyncing.Next().value().events.at(0).kv.value, "1");
  EXPECT_EQ(strict.Next().value().events.at(0).kv.value, "1");

  relay_.RefuseConnections();
  relay_.CutConnections();
  for (int i = 0; i < 5; ++i) ASSERT_TRUE(direct.Put("k", std::string(1'000, 'x')).ok());
  relay_.Heal();
  EXPECT_EQ(resyncing.Next().value().snapshot.value().at(0).version, 6);
  EXPECT_TRUE(IsCompacted(strict.Next().status()));
}

TEST_F(HttpClient, ABacklogLargerThanOneAnswerArrivesWhole) {
  const Revision start = store_.Put("k", "").value().revision;
  for (int i = 0; i < 10; ++i) ASSERT_TRUE(store_.Put("k", std::string(1 << 20, 'x')).ok());
  const Store direct = Direct();
  Watcher watchers[] = {direct.Watch(KeyRange::Key("k"), {.after = start}),
                        direct.Watch(KeyRange::Prefix(""), {.after = start})};
  for (Watcher& watcher : watchers) {
    for (std::int64_t version = 1; version < 11;) {
      const WatchUpdate update = watcher.Next({.timeout = kPatience}).value();
      for (const Event& event : update.events) ASSERT_EQ(event.kv.version, ++version);
    }
  }
}

TEST_F(HttpClient, WaitingSendsNoRequests) {
  Watcher watcher = store_.Watch(KeyRange::Key("k"));
  ASSERT_TRUE(watcher.Next().ok());
  const Store direct = Direct();
  const std::int64_t before = relay_.stats().bytes_to_server;
  for (int i = 0; i < 100; ++i) ASSERT_TRUE(direct.Put("other", "").ok());
  EXPECT_TRUE(absl::IsDeadlineExceeded(watcher.Next({.timeout = 500ms}).status()));
  EXPECT_LT(relay_.stats().bytes_to_server - before, 500) << "a poll is about 100 bytes";
}

TEST_F(HttpClient, ARestartIsNeverMistakenForAnEmptyStore) {
  const Store reader = Direct();
  const Store writer = Direct();
  const Revision revision = writer.Put("k", "v").value().revision;
  ASSERT_TRUE(reader.Get("k").ok());
  const Session session = Session::Create(Direct(), {.ttl = 2s}).value();
  Watcher resyncing = Direct().Watch(KeyRange::Key("k"));
  ASSERT_TRUE(resyncing.Next().ok());
  Watcher strict = Direct().Watch(KeyRange::Key("k"), {.after = revision - 1});
  ASSERT_TRUE(strict.Next().ok());

  Start();
  EXPECT_TRUE(IsStoreReset(reader.Get("k").status()));
  EXPECT_FALSE(reader.Get("k").value().kv);
  EXPECT_TRUE(IsStoreReset(writer.CompareAndSwap("k", std::nullopt, "again").status()));
  const WatchUpdate update = resyncing.Next().value();
  EXPECT_TRUE(update.store_reset && update.snapshot.value().empty());
  EXPECT_TRUE(IsStoreReset(strict.Next().status()));
  EXPECT_TRUE(Eventually([&] { return session.state() == Session::State::kLost; }));
  EXPECT_GT(writer.Put("k", "v").value().revision, revision) << "a fencing token never goes back";
  EXPECT_TRUE(IsCompacted(Direct().Watch(KeyRange::Key("k"), {.after = revision}).Next().status()));
}

TEST_F(HttpClient, TheWrongSchemeIsExplained) {
  const TestEtcd etcd;
  const std::string endpoint = etcd.endpoints().front();
  const absl::Status at_etcd = Connect("http://" + endpoint)->Put("k", "v").status();
  EXPECT_THAT(at_etcd.ToString(), HasSubstr("it is etcd, so write etcd://" + endpoint));
  EXPECT_FALSE(IsOutcomeUnknown(at_etcd));
  EXPECT_THAT(Connect("etcd://" + port_.address())->Get("k").status().ToString(),
              HasSubstr("use http://" + port_.address()));
}

TEST_F(HttpClient, TheUrlPicksTheStore) {
  const std::string by_name = "localhost:" + std::to_string(port_.number());
  ASSERT_TRUE(Connect(" HTTP://" + by_name + "/dir/\n")->Put("k", "v").ok());
  EXPECT_EQ(Version("/dir/k"), 1);
  EXPECT_TRUE(Connect(by_name + "/")->Get("/dir/k").value().kv);
  const Store memory = Connect("memory://").value();
  ASSERT_TRUE(memory.Put("k", "v").ok());
  EXPECT_FALSE(Connect("memory://")->Get("k").value().kv);

  const std::pair<const char*, const char*> refusals[] = {{"", "no host"},
                                                          {"node0", "no port"},
                                                          {"node0:http", "not a number"},
                                                          {"node0:0", "port 0"},
                                                          {"::1:80", "brackets"},
                                                          {"a:1,b:1", "etcd://"},
                                                          {"https://a:1", "no TLS"},
                                                          {"zk://a:1", "\"zk\""},
                                                          {"a\r\nX:1", "no host name"},
                                                          {"010.0.0.1:1", "no host name"},
                                                          {"[a]:1", "no IPv6"},
                                                          {"me:hunter2@a://b", "MUSTER_TOKEN"},
                                                          {"me:hunter2@a:1", "MUSTER_TOKEN"}};
  for (const auto& [url, why] : refusals) {
    EXPECT_THAT(Connect(url).status().ToString(),
                AllOf(HasSubstr("INVALID_ARGUMENT"), HasSubstr(why), Not(HasSubstr("hunter2"))));
  }
  EXPECT_THAT(Connect(by_name, {.tls = TlsOptions{}}).status().ToString(), HasSubstr("etcd://"));
}

TEST(JobStore, OfRacingNodesOneHostsAndServesUntilTheRestAreDone) {
  constexpr int kNodes = 8;
  for (int round = 0; round < 10; ++round) {
    const Port port;
    std::latch start(kNodes);
    std::vector<std::future<JobStore>> opening;
    for (int i = 0; i < kNodes; ++i) {
      opening.push_back(std::async(std::launch::async, [&, i] {
        start.arrive_and_wait();
        const std::string host = i % 2 == 0 ? "127.0.0.1:" : "localhost:";
        return JobStore::Open({.url = host + std::to_string(port.number())}).value();
      }));
    }
    std::vector<JobStore> nodes;
    for (auto& node : opening) nodes.push_back(node.get());
    const auto guests =
        std::partition(nodes.begin(), nodes.end(), std::mem_fn(&JobStore::hosts_store));
    ASSERT_EQ(guests - nodes.begin(), 1);
    for (const JobStore& node : nodes) ASSERT_TRUE(node.store().Put("k", "").ok());

    EXPECT_TRUE(absl::IsDeadlineExceeded(nodes[0].Close({.timeout = 1ms})));
    EXPECT_EQ(nodes[1].store().Get("k").value().kv.value().version, kNodes);
    for (int i = kNodes - 1; i >= 0; --i) EXPECT_TRUE(nodes[i].Close({.timeout = kPatience}).ok());
  }
}

TEST(JobStore, AnEmptyUrlAloneIsRefused) {
  EXPECT_TRUE(absl::IsInvalidArgument(JobStore::Open({.job = "j"}).status()));
}

TEST(JobStore, LaysOutADirectoryAsConnectDoes) {
  const auto server = HttpStoreServer::Start({.listen = "127.0.0.1:0"}).value();
  const std::string url = server.url() + "/.team";
  ASSERT_TRUE(JobStore::Open({.url = url, .job = "j"})->store().Put(".k", "v").ok());
  EXPECT_TRUE(Connect(url)->Get(".k").value().kv.has_value());
}

TEST(JobStore, WithNoUrlTheFirstNodeHostsWithAFreshToken) {
  const JobStore first = JobStore::Open({.first_node = true, .listen_host = "127.0.0.1"}).value();
  EXPECT_TRUE(first.hosts_store());
  EXPECT_NE(first.token(),
            JobStore::Open({.first_node = true, .listen_host = "127.0.0.1"}).value().token());
  EXPECT_TRUE(absl::IsUnauthenticated(Connect(first.url(), {.token = "other"})->Get("k").status()));
  const JobStore second =
      JobStore::Open({.url = first.url(), .connect = {.token = first.token()}}).value();
  EXPECT_FALSE(second.hosts_store());
  EXPECT_TRUE(second.store().Put("k", "v").ok());

  const JobStore alone = JobStore::Open({.alone = true}).value();
  EXPECT_EQ(alone.url(), "memory://");
  EXPECT_FALSE(alone.hosts_store());
  EXPECT_TRUE(absl::IsInvalidArgument(JobStore::Open({.url = "memory://"}).status()));
}

}  // namespace
}  // namespace muster::test
