// What a user of etcd-cpp-apiv3 relies on, done with muster on a real etcd. The table at the end of
// that section of docs/moving.md says which of these covers which of its tests.
#include <gmock/gmock.h>

#include <atomic>
#include <future>
#include <thread>

#include "muster/election.h"
#include "muster/etcd_client.h"
#include "muster/lock.h"
#include "support/etcd_cluster.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using testing::ElementsAre;
using testing::IsEmpty;
using Strings = std::vector<std::string>;

Strings Shown(const std::vector<KeyValue>& kvs) {
  Strings shown;
  for (const KeyValue& kv : kvs) shown.push_back(kv.key + "=" + kv.value);
  return shown;
}

// As "key:previous>value", with "-" for a value that there is not.
Strings Changes(Watcher& watcher, std::size_t count) {
  Strings changes;
  while (changes.size() < count) {
    const WatchUpdate update = watcher.Next({.timeout = kPatience}).value();
    for (const Event& event : update.events) {
      changes.push_back(event.kv.key + ":" + (event.previous ? event.previous->value : "-") + ">" +
                        (event.type == Event::Type::kPut ? event.kv.value : "-"));
    }
  }
  return changes;
}

void CreateReadAndClear(const Store& store) {
  EXPECT_EQ(store.DeletePrefix("model/").value().deleted, 0);
  const CasResult created = store.CompareAndSwap("model/rate", std::nullopt, "0.1").value();
  EXPECT_TRUE(created.swapped);
  const KeyValue expected{"model/rate", "0.1", created.revision, created.revision, 1};
  EXPECT_EQ(store.CompareAndSwap("model/rate", std::nullopt, "0.2").value().current, expected);
  EXPECT_EQ(store.Get("model/rate").value().kv, expected);
  EXPECT_FALSE(store.Get("model").value().kv);
  EXPECT_EQ(store.DeletePrefix("model/").value().deleted, 1);
}

class Moving : public testing::Test {
 protected:
  RetryingEtcdClient Connect() const {
    return RetryingEtcdClient::Create({.endpoints = {"http://" + cluster_.endpoint()}}).value();
  }
  Revision Put(const std::string& key, const std::string& value) const {
    return client_.Put(key, value).value().revision;
  }
  std::string Value(const std::string& key) const {
    return client_.Get(key).value().kv.value().value;
  }
  Watcher WatchFromNow(const KeyRange& range) const {
    Watcher watcher = client_.Watch(range, {.from_now = true, .previous = true});
    watcher.Next({.timeout = kPatience}).value();
    return watcher;
  }
  bool WatchesOnServerComeTo(int count) const {
    return Eventually(
        [&] { return cluster_.Metric("etcd_debugging_mvcc_watcher_total") == count; });
  }

  EtcdCluster cluster_;
  RetryingEtcdClient client_ = Connect();
};

TEST_F(Moving, CreateReadAndClear) { CreateReadAndClear(client_); }

TEST(MovingSecurely, WithALogin) {
  const EtcdCluster cluster({.login = true});
  CreateReadAndClear(
      RetryingEtcdClient::Create(
          {.endpoints = cluster.endpoints(), .user = kRootUser, .password = kRootPassword})
          .value());
}

TEST(MovingSecurely, WithCertificates) {
  const EtcdCluster cluster({.client_certificates = true});
  const Certificates& files = cluster.certificates();
  CreateReadAndClear(
      RetryingEtcdClient::Create({.endpoints = {"https://" + cluster.endpoint()},
                                  .tls = TlsOptions{files.ca, files.client_cert, files.client_key}})
          .value());
}

TEST_F(Moving, Addresses) {
  const Revision newest = Put("k", "v");
  const std::string port = cluster_.endpoint().substr(cluster_.endpoint().rfind(':'));
  for (const char* host : {"http://127.0.0.1", "http://[::ffff:127.0.0.1]"}) {
    EXPECT_EQ(
        RetryingEtcdClient::Create({.endpoints = {host + port}}).value().CurrentRevision().value(),
        newest);
  }
  EXPECT_THAT(RetryingEtcdClient::Create({.endpoints = {"http://::1" + port}}).status().ToString(),
              testing::HasSubstr("["));
}

TEST_F(Moving, OverwriteAndModify) {
  EXPECT_THAT(client_.Put("k", "a", {.previous = true}).value().previous, IsEmpty());
  const WriteResult second = client_.Put("k", "b", {.previous = true}).value();
  EXPECT_THAT(Shown(second.previous), ElementsAre("k=a"));
  const auto modify = [&](const std::string& key) {
    return client_.Commit({{Condition::Present(key)}, {Op::Put(key, "c")}}, {.previous = true})
        .value();
  };
  EXPECT_FALSE(modify("absent").succeeded);
  EXPECT_THAT(Shown(modify("k").results.at(0).kvs), ElementsAre("k=b"));
  EXPECT_THAT(Shown(client_.ListAt(KeyRange::Key("k"), second.revision).value().kvs),
              ElementsAre("k=b"));
}

TEST_F(Moving, ConditionalWrites) {
  Put("k", "a");
  const CasResult swap = client_.CompareAndSwap("k", "a", "b").value();
  EXPECT_TRUE(swap.swapped);
  EXPECT_FALSE(client_.CompareAndSwap("k", "a", "c").value().swapped);
  EXPECT_FALSE(client_.CompareAndSwap("absent", "a", "c").value().swapped);
  const auto attempt = [&](const Condition& test, const Op& op) {
    return Shown(
        client_.Commit({{test}, {op}, {Op::Read(KeyRange::Key("absent"))}}, {.previous = true})
            .value()
            .results.at(0)
            .kvs);
  };
  EXPECT_THAT(attempt(Condition::ModifiedAt("k", swap.revision), Op::Put("k", "c")),
              ElementsAre("k=b"));
  EXPECT_THAT(attempt(Condition::ModifiedAt("k", swap.revision), Op::Put("k", "d")), IsEmpty());
  const Op remove = Op::Delete(KeyRange::Key("k"));
  EXPECT_THAT(attempt(Condition::ValueIs("k", "b"), remove), IsEmpty());
  EXPECT_THAT(attempt(Condition::ValueIs("k", "c"), remove), ElementsAre("k=c"));
  const Revision again = Put("k", "e");
  EXPECT_THAT(attempt(Condition::ModifiedAt("k", again - 1), remove), IsEmpty());
  EXPECT_THAT(attempt(Condition::ModifiedAt("k", again), remove), ElementsAre("k=e"));
}

TEST_F(Moving, ZeroBytes) {
  client_.Put("short\0ened", "v\0w").value();  // A literal ends at its first zero.
  Put("whole\0key"s, "v\0w"s);
  EXPECT_THAT(Shown(client_.GetPrefix("").value().kvs), ElementsAre("short=v", "whole\0key=v\0w"s));
  EXPECT_FALSE(client_.Get("whole").value().kv);
}

TEST_F(Moving, ListAndDelete) {
  EXPECT_THAT(client_.GetPrefix("d/").value().kvs, IsEmpty());
  for (const char* key : {"d/1", "d/2", "d/3", "d/4", "e", "f", "g"}) Put(key, "v");
  EXPECT_THAT(Shown(client_.GetPrefix("d/").value().kvs),
              ElementsAre("d/1=v", "d/2=v", "d/3=v", "d/4=v"));
  const KeyRange middle = KeyRange::Between("d/2", "d/4");
  EXPECT_THAT(Shown(client_.List(middle).value().kvs), ElementsAre("d/2=v", "d/3=v"));
  EXPECT_THAT(Shown(client_.List(middle, {.keys_only = true}).value().kvs),
              ElementsAre("d/2=", "d/3="));
  EXPECT_EQ(client_.List(KeyRange::From("d/4")).value().count, 4);

  const GetResult got = client_.Get("e").value();
  EXPECT_EQ(client_.CurrentRevision().value(), got.revision);
  const WriteOptions previous{.previous = true};
  EXPECT_THAT(client_.Delete("e", previous).value().previous, ElementsAre(got.kv.value()));
  EXPECT_EQ(client_.Delete("d/").value().deleted, 0);
  EXPECT_THAT(Shown(client_.DeleteRange(middle, previous).value().previous),
              ElementsAre("d/2=v", "d/3=v"));
  EXPECT_THAT(Shown(client_.DeletePrefix("d/", previous).value().previous),
              ElementsAre("d/1=v", "d/4=v"));
  EXPECT_THAT(Shown(client_.DeletePrefix("", previous).value().previous),
              ElementsAre("f=v", "g=v"));
}

TEST_F(Moving, Transactions) {
  client_.Commit({.then = {Op::Put("a", "1"), Op::Put("b", "2")}}).value();
  const Txn both{{Condition::ValueIs("a", "1"), Condition::ValueIs("b", "2")},
                 {Op::Put("a", "3"), Op::Delete(KeyRange::Key("b")), Op::Put("count", "0")}};
  EXPECT_TRUE(client_.Commit(both).value().succeeded);
  EXPECT_THAT(Shown(client_.GetPrefix("").value().kvs), ElementsAre("a=3", "count=0"));
  std::vector<std::jthread> adders;
  for (int i = 0; i < 10; ++i) {
    adders.emplace_back([&] {
      std::string seen = "0";
      for (int added = 0; added < 10;) {
        const CasResult swap =
            client_.CompareAndSwap("count", seen, std::to_string(std::stoi(seen) + 1)).value();
        added += swap.swapped ? 1 : 0;
        if (swap.current) seen = swap.current->value;
      }
    });
  }
  adders.clear();
  EXPECT_EQ(Value("count"), "100");
}

TEST_F(Moving, WatchesFromNow) {
  Put("w/a", "0");
  Watcher key = WatchFromNow(KeyRange::Key("w/a")), prefix = WatchFromNow(KeyRange::Prefix("w/"));
  Watcher twin = WatchFromNow(KeyRange::Prefix("w/")),
          range = WatchFromNow(KeyRange::Between("w/b", "w/d"));
  EXPECT_TRUE(absl::IsDeadlineExceeded(key.Next({.timeout = 20ms}).status()));
  for (const char* name : {"w", "w0", "w/d", "w/b", "w/a"}) Put(name, "1");
  client_.Delete("w/b").value();
  EXPECT_THAT(Changes(key, 1), ElementsAre("w/a:0>1"));
  EXPECT_THAT(Changes(range, 2), ElementsAre("w/b:->1", "w/b:1>-"));
  const Strings all = {"w/d:->1", "w/b:->1", "w/a:0>1", "w/b:1>-"};
  EXPECT_EQ(Changes(prefix, 4), all);
  EXPECT_EQ(Changes(twin, 4), all);
}

TEST_F(Moving, WatchesFromThePast) {
  const Revision first = Put("w/a", "1");
  Put("w/a", "2");
  Put("w/b", "3");
  EXPECT_EQ(Put("w/c", "4"), first + 3);
  const auto since = [&](const KeyRange& range, Revision revision, std::size_t count) {
    Watcher watcher = client_.Watch(range, {.after = revision - 1, .previous = true});
    return Changes(watcher, count);
  };
  EXPECT_THAT(since(KeyRange::Key("w/a"), first, 2), ElementsAre("w/a:->1", "w/a:1>2"));
  EXPECT_THAT(since(KeyRange::Between("w/a", "w/c"), first + 1, 2),
              ElementsAre("w/a:1>2", "w/b:->3"));
  std::atomic<std::size_t> events{0};
  const Subscription callback =
      client_.Subscribe(KeyRange::Prefix("w/"), {.after = first},
                        [&](const auto& update) { events += update.value().events.size(); });
  Put("w/a", "5");
  EXPECT_TRUE(Eventually([&] { return events == 4; }));
}

TEST_F(Moving, CancelledWatchesFallSilentAndLeaveNothing) {
  const Watcher lasting = WatchFromNow(KeyRange::Key("keeps the stream open"));
  std::atomic<int> calls{0};
  for (int round = 1; round <= 10; ++round) {
    Subscription subscription =
        client_.Subscribe(KeyRange::Prefix("w/"), {.after = Put("w/k", "unseen")},
                          [&](const auto& /*update*/) { ++calls; });
    Put("w/k", "seen");
    ASSERT_TRUE(Eventually([&] { return calls == round; }));
    std::vector<std::jthread> cancellers;
    for (int i = 0; i < 4; ++i) cancellers.emplace_back([&] { subscription.Cancel(); });
  }
  client_.Watch(KeyRange::Prefix("w/")).Cancel();
  EXPECT_TRUE(WatchesOnServerComeTo(1));
  EXPECT_EQ(calls, 10);
}

TEST_F(Moving, AWatchOutlivesARestart) {
  Watcher watcher = WatchFromNow(KeyRange::Key("k"));
  Put("k", "1");
  cluster_.Restart();
  Put("k", "2");
  EXPECT_THAT(Changes(watcher, 2), ElementsAre("k:->1", "k:1>2"));
}

TEST_F(Moving, Leases) {
  const Lease lease = client_.GrantLease(60s).value();
  EXPECT_EQ(lease.ttl, 60s);
  const LeaseId unknown{1};
  for (const LeaseId id : {unknown, lease.id}) {
    const absl::Status statuses[] = {
        client_.Put("put", "", {.lease = id}).status(),
        client_.CompareAndSwap("created", std::nullopt, "", {.lease = id}).status(),
        client_.Commit({{Condition::Absent("no")}, {Op::Put("committed", "", id)}}).status()};
    for (const absl::Status& status : statuses)
      EXPECT_TRUE(id == unknown ? IsLeaseLost(status) : status.ok()) << status;
  }
  EXPECT_THAT(client_.TimeToLive(lease.id, {.keys = true}).value().keys,
              ElementsAre("committed", "created", "put"));
  EXPECT_THAT(client_.ListLeases().value(), ElementsAre(lease.id));

  const Session session = Session::Create(client_).value();
  ASSERT_EQ(client_.RevokeLease(session.lease().id), absl::OkStatus());
  EXPECT_TRUE(IsLeaseLost(client_.TimeToLive(session.lease().id).status()));
  EXPECT_EQ(session.state(), Session::State::kLost);
}

TEST_F(Moving, ALeaseWhoseIdAnotherClientChoseToBeNegative) {
  const char* grant = R"(
import http.client, sys
etcd = http.client.HTTPConnection(sys.argv[1])
etcd.request("POST", "/v3/lease/grant", '{"ID": -5, "TTL": 60}')
sys.exit(etcd.getresponse().status != 200))";
  OutputOf(test::Run({"python3", "-c", grant, cluster_.endpoint()}));
  const LeaseId id{-5};
  ASSERT_THAT(client_.ListLeases().value(), ElementsAre(id));
  Session session = Session::Create(client_, {.lease = id}).value();
  const Hold hold = Lock::Create(client_, "gpu").value().Acquire({.session = &session}).value();
  EXPECT_THAT(client_.TimeToLive(id, {.keys = true}).value().keys, ElementsAre(hold.key()));
  EXPECT_EQ(session.Close(), absl::OkStatus());
  EXPECT_THAT(client_.ListLeases().value(), IsEmpty());
}

TEST_F(Moving, ALockIsHeldPastItsTtlAndAWaitCanTimeOut) {
  const Lock lock = Lock::Create(client_, "gpu").value();
  const Session session =
      Session::Create(client_, {.lease = client_.GrantLease(2s).value().id}).value();
  Hold own = lock.Acquire({.ttl = 2s}).value();
  Hold shared = Lock::Create(client_, "disk").value().Acquire({.session = &session}).value();
  EXPECT_TRUE(absl::IsDeadlineExceeded(lock.Acquire({.call = {.timeout = 3s}}).status()));
  for (Hold* hold : {&own, &shared}) {
    EXPECT_TRUE(client_.Commit({{hold->fence()}}).value().succeeded);
    EXPECT_EQ(hold->Release(), absl::OkStatus());
  }
  EXPECT_TRUE(lock.TryAcquire().value());
}

TEST_F(Moving, ManyThreadsAndClientsTakeALockInTurn) {
  Put("count", "0");
  const auto add_one = [&](const Store& store) {
    Hold hold = Lock::Create(store, "counter").value().Acquire().value();
    Put("count", std::to_string(std::stoi(Value("count")) + 1));
    EXPECT_EQ(hold.Release(), absl::OkStatus());
  };
  std::vector<std::jthread> threads;
  for (int i = 0; i < 192; ++i) threads.emplace_back(add_one, client_);
  threads.clear();
  for (int i = 0; i < 20; ++i) add_one(Connect());
  EXPECT_EQ(Value("count"), "212");
  EXPECT_THAT(client_.ListLeases().value(), IsEmpty());
  EXPECT_TRUE(WatchesOnServerComeTo(0));
}

TEST_F(Moving, Elections) {
  const Election election = Election::Create(client_, "chief").value();
  const Session session = Session::Create(client_).value();
  std::atomic<char> observed{0};
  const Subscription observer = election.Subscribe(
      [&](const auto& leader) { observed = leader.value() ? leader.value()->value.at(0) : '-'; });
  for (int term = 0; term < 3; ++term) {
    Leadership leadership = election.Campaign("a", {.session = &session}).value();
    EXPECT_EQ(election.GetLeader().value(),
              (Leader{"a", leadership.key(), leadership.fencing_token()}));
    ASSERT_EQ(leadership.Proclaim("b"), absl::OkStatus());
    EXPECT_TRUE(Eventually([&] { return observed == 'b'; }));
    const Election rival = Election::Create(Connect(), "chief").value();
    EXPECT_TRUE(
        absl::IsDeadlineExceeded(rival.Campaign("c", {.call = {.timeout = 100ms}}).status()));
    auto again = std::async(std::launch::async, [&] { return rival.Campaign("c"); });
    ASSERT_EQ(leadership.Release(), absl::OkStatus());
    Leadership successor = again.get().value();
    EXPECT_TRUE(Eventually([&] { return observed == 'c'; }));
    ASSERT_EQ(successor.Release(), absl::OkStatus());
    EXPECT_TRUE(Eventually([&] { return observed == '-'; }));
  }
}

}  // namespace
}  // namespace muster::test
