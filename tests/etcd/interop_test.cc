// What muster writes, etcdctl reads, and the reverse; and the calls that only etcd has.
#include <google/protobuf/descriptor.h>

#include "fixtures.h"
#include "support/test_etcd.h"

namespace muster::test {
namespace {

class Interop : public ::testing::Test {
 protected:
  std::string Etcdctl(const Strings& args, const std::string& input = "") {
    return OutputOf(etcd_.Etcdctl(args, input));
  }

  TestEtcd etcd_;
  const std::string prefix_ = etcd_.prefix();
  RetryingEtcdClient client_ = ClientOf({etcd_.url()}).WithPrefix("x");
};

TEST_F(Interop, BinaryKeysAndEmptyValues) {
  Must(client_.Put("\x01\n\xfe", "\0\xff\r\n"s));
  Must(client_.Put("nul\0inside"s, ""));
  EXPECT_EQ(Etcdctl({"get", "--prefix", prefix_ + "x"}),
            prefix_ + "x\x01\n\xfe\n\0\xff\r\n\n"s + prefix_ + "xnul\0inside\n\n"s);

  Etcdctl({"put", prefix_ + "x\x80\x7f"}, "a\0b\xff"s);
  Etcdctl({"put", prefix_ + "xempty", ""});
  Etcdctl({"txn"}, "\nput \"" + prefix_ + "xz\\x00z\" v\n\n\n");
  EXPECT_EQ(ValueOf(client_, "\x80\x7f"), "a\0b\xff"s);
  EXPECT_EQ(ValueOf(client_, "empty"), "");
  EXPECT_EQ(ValueOf(client_, "z\0z"s), "v");
}

TEST_F(Interop, APrefixEndingInFF) {
  for (const char* key : {"a\xfe", "a\xff", "b"}) Etcdctl({"put", prefix_ + "x" + key, "1"});
  Must(client_.Put("a\xff\xff", "2"));
  EXPECT_THAT(Pairs(Must(client_.GetPrefix("a\xff")).kvs), ElementsAre("a\xff=1", "a\xff\xff=2"));
  EXPECT_EQ(Etcdctl({"get", "--prefix", "--print-value-only", prefix_ + "xa\xff"}), "1\n2\n");
  EXPECT_EQ(Must(client_.DeletePrefix("a\xff")).deleted, 2);
  EXPECT_EQ(Etcdctl({"get", "--prefix", "--print-value-only", prefix_ + "x"}), "1\n1\n");
}

TEST_F(Interop, A20MegabyteListing) {
  const auto value = [](int i) { return std::to_string(i) + std::string(21'000, 'v'); };
  std::string script = "\n";
  std::string expected;
  for (int i = 1'000; i < 2'000; ++i) {
    expected += value(i) + "\n";
    if (i < 1'500) {
      Must(client_.Put(std::to_string(i), value(i)));
      continue;
    }
    script += "put " + prefix_ + "x" + std::to_string(i) + " " + value(i) + "\n";
    if (i % 50 == 49) Etcdctl({"txn"}, std::exchange(script, "\n") + "\n\n");
  }
  std::string listed;
  for (const KeyValue& kv : Must(client_.GetPrefix("")).kvs) listed += kv.value + "\n";
  EXPECT_TRUE(listed == expected);
  EXPECT_TRUE(Etcdctl({"get", "--prefix", "--print-value-only", prefix_ + "x"}) == expected);
}

TEST_F(Interop, AUrlsDirectoryLeavesDotsInKeysAlone) {
  const RetryingEtcdClient client = ClientOf({etcd_.url()});
  Etcdctl({"put", prefix_ + ".lock", "theirs"});
  Must(client.Put("/lock", "mine"));
  EXPECT_EQ(Must(client.DeletePrefix("..")).deleted, 0);
  EXPECT_THAT(Pairs(Must(client.GetPrefix("/")).kvs), ElementsAre(".lock=theirs", "lock=mine"));
  EXPECT_EQ(ValueOf(client, ".lock"), "theirs");
}

// This program also links other_client.proto, which claims etcd's own names.
TEST_F(Interop, WorksBesideAnotherCopyOfEtcdsStubs) {
  const auto* pool = google::protobuf::DescriptorPool::generated_pool();
  EXPECT_NE(pool->FindServiceByName("etcdserverpb.KV"), nullptr);
  Must(client_.Put("k", "v"));
}

using Maintenance = RelayedEtcd;

TEST_F(Maintenance, PagesShareOneRevisionThoughKeysChangeBetweenThem) {
  for (int batch = 0; batch < 4; ++batch) {
    Txn txn;
    for (int i = 0; i < 100; ++i)
      txn.then.push_back(Op::Put(std::to_string(100 * batch + i + 100), "old"));
    Must(direct_.Commit(txn));
  }
  // The second page starts after the 256th key, and is kept back until the keys have changed.
  relay_.Ban({"355\0"s});
  Recorder<absl::StatusOr<ListResult>> results;
  client_.GetPrefixAsync("", {}, [&](absl::StatusOr<ListResult> list) { results.Add(list); });
  ASSERT_TRUE(Eventually([&] { return relay_.stats().connections > 1; }));
  const Revision changed = Must(direct_.DeletePrefix("4")).revision;
  relay_.Heal();
  ASSERT_TRUE(results.WaitForSize(1));
  const ListResult list = Must(results.items()[0]);
  EXPECT_EQ(list.kvs.size(), 400);
  EXPECT_LT(list.revision, changed);
}

TEST_F(Maintenance, AScanOfLargeValuesFetchesFewAtATime) {
  for (int i = 0; i < 30; ++i) Must(direct_.Put(std::to_string(i), std::string(1 << 20, 'v')));
  Must(client_.Scan(KeyRange::From("0"), [](const KeyValue& /*first*/) { return false; }));
  EXPECT_LT(relay_.stats().bytes_to_client, 9 << 20);
}

TEST_F(Maintenance, ListAtAndCompact) {
  const Revision first = Must(client_.Put("k", "1")).revision;
  const Revision second = Must(client_.Put("k", "2")).revision;
  const ListResult past = Must(client_.ListAt(KeyRange::Prefix(""), first));
  EXPECT_THAT(Pairs(past.kvs), ElementsAre("k=1"));
  EXPECT_EQ(past.revision, first);
  EXPECT_EQ(client_.Compact(second), absl::OkStatus());
  EXPECT_EQ(client_.Compact(second), absl::OkStatus());
  EXPECT_TRUE(IsCompacted(client_.ListAt(KeyRange::Key("k"), first).status()));
  EXPECT_THAT(client_.Compact(second + 100).ToString(), HasSubstr("future revision"));
  EXPECT_TRUE(absl::IsInvalidArgument(client_.ListAt(KeyRange::Key("k"), 0).status()));

  Recorder<bool> done;
  client_.ListAtAsync(KeyRange::Key("k"), second, {}, [&](auto list) { done.Add(list.ok()); });
  client_.CompactAsync(second, {}, [&](const absl::Status& status) { done.Add(status.ok()); });
  client_.MembersAsync({}, [&](auto members) { done.Add(members.ok()); });
  client_.HealthAsync({}, [&](auto health) { done.Add(health.ok()); });
  ASSERT_TRUE(done.WaitForSize(4));
  EXPECT_THAT(done.items(), ElementsAre(true, true, true, true));
}

TEST(Serializable, ReadsNeedNoQuorum) {
  EtcdCluster cluster({.members = 2, .election_timeout = 300ms});
  const RetryingEtcdClient client = ClientOf({cluster.endpoint(0)});
  Must(client.Put("k", "v"));
  cluster.Kill(1);
  ASSERT_TRUE(Eventually([&] { return cluster.Metric("etcd_server_has_leader") == 0; }));
  EXPECT_TRUE(IsUnreachable(client.Get("k", {.call = {.timeout = 300ms}}).status()));
  EXPECT_EQ(Must(client.Get("k", {.serializable = true})).kv.value().value, "v");
  EXPECT_EQ(Must(client.GetPrefix("", {.count_only = true, .serializable = true})).count, 1);
}

TEST(Health, EndpointsOfTwoClustersAreAnError) {
  const EtcdCluster one, other;
  EXPECT_THAT(Must(ClientOf({one.endpoint(), other.endpoint()}).Health())[0].error.ToString(),
              HasSubstr("another cluster than " + other.endpoint()));
}

TEST(Health, ReportsEachEndpointOrWhyNot) {
  EtcdCluster cluster({.members = 3});
  const RetryingEtcdClient client = ClientOf(cluster.endpoints());
  const std::vector<MemberInfo> members = Must(client.Members());
  ASSERT_EQ(members.size(), 3);
  EXPECT_THAT(members[0].urls, ElementsAre(HasSubstr("127.0.0.1")));

  cluster.Kill(2);
  cluster.WaitHealthy();
  std::vector<EndpointStatus> health = Must(client.Health());
  ASSERT_EQ(health.size(), 3);
  EXPECT_EQ(health[0].endpoint, cluster.endpoint(0));
  EXPECT_EQ(health[0].leader_id, health[static_cast<std::size_t>(cluster.Leader())].member_id);
  EXPECT_THAT(health[1].version, ::testing::StartsWith("3."));
  EXPECT_GT(health[1].latency.count(), 0);
  EXPECT_EQ(health[2].error.message(), "connection refused");

  cluster.Freeze(1);
  ASSERT_TRUE(Eventually([&] {
    health = Must(client.Health({.timeout = 1s}));
    return health[0].error.ok() && health[0].leader_id == 0;
  }));
  EXPECT_THAT(health[1].error.ToString(), HasSubstr("no answer"));
}

}  // namespace
}  // namespace muster::test
