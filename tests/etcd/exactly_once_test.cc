#include <functional>
#include <future>
#include <set>

#include "fixtures.h"
#include "muster/lock.h"

namespace muster::test {
namespace {

class ExactlyOnce : public RelayedEtcd {
 protected:
  ExactlyOnce() {
    for (const char* key : {"key", "key/a", "key/b"}) Must(client_.Put(key, "old"));
  }

  std::int64_t Version(const std::string& key) {
    return Must(direct_.Get(key)).kv.value_or(KeyValue()).version;
  }

  // Runs `write`, drops its reply or holds its request, and runs `meanwhile` before the client can
  // learn what happened.
  template <class Write>
  auto Interrupted(bool applied, Write write, const std::function<void()>& meanwhile) {
    applied ? relay_.DropNextReply(kReceipts) : relay_.HoldNextRequest("key");
    relay_.RefuseConnections();
    auto result = std::async(std::launch::async, write);
    EXPECT_TRUE(Eventually([&] { return client_.state().phase != Phase::kConnected; }));
    meanwhile();
    relay_.Heal();
    return result.get();
  }

  // Only the relayed client has written, so the one lease is that of its receipts.
  void ExpireReceipts() {
    const std::string slot = KeysOnServer(cluster_, kReceipts).at(0);
    ASSERT_EQ(
        direct_.RevokeLease(LeaseId{std::stoll(slot.substr(slot.find("ts/") + 3), nullptr, 16)}),
        absl::OkStatus());
  }

  void CompactAll() {
    const PutOptions plain{.delivery = Delivery::kAtLeastOnce};
    ASSERT_EQ(direct_.Compact(Must(direct_.Put("other", "", plain)).revision), absl::OkStatus());
  }
};

TEST_F(ExactlyOnce, ALostReplyStillGivesTheTrueAnswer) {
  relay_.DropNextReply("key");
  const WriteResult put = Must(client_.Put("key", "new", {.previous = true}));
  EXPECT_THAT(Pairs(put.previous), ElementsAre("key=old"));
  EXPECT_EQ(put.revision, Must(direct_.Get("key")).kv.value().mod_revision);

  relay_.DropNextReply("key");
  EXPECT_TRUE(Must(client_.CompareAndSwap("key", "new", "newer")).swapped);
  relay_.DropNextReply("key");
  EXPECT_EQ(Must(client_.CompareAndSwap("key", "new", "no")).current.value().value, "newer");
  EXPECT_EQ(Version("key"), 3);

  relay_.DropNextReply("key");
  EXPECT_EQ(Must(client_.Delete("key")).deleted, 1);
  relay_.DropNextReply(kReceipts);
  const WriteResult deleted = Must(client_.DeletePrefix("key/", {.previous = true}));
  EXPECT_EQ(deleted.deleted, 2);
  EXPECT_THAT(Pairs(deleted.previous), ElementsAre("key/a=old", "key/b=old"));
  EXPECT_EQ(relay_.stats().replies_dropped, 5);
}

TEST_F(ExactlyOnce, ATransactionsRebuiltReadsSeeItsEarlierSteps) {
  relay_.DropNextReply("key");
  const TxnResult result = Must(
      client_.Commit({.when = {Condition::Absent("key/c"), Condition::Absent("key")},
                      .then = {Op::Put("wrong", "")},
                      .otherwise = {Op::Read(KeyRange::Prefix("key/")),
                                    Op::Delete(KeyRange::Key("key/a")), Op::Put("key/b", "new"),
                                    Op::Put("key/c", "new"), Op::Read(KeyRange::Prefix("key/"))}}));
  EXPECT_EQ(relay_.stats().replies_dropped, 1);
  EXPECT_FALSE(result.succeeded);
  EXPECT_THAT(Pairs(result.results.at(0).kvs), ElementsAre("key/a=old", "key/b=old"));
  EXPECT_EQ(result.results.at(1).deleted, 1);
  EXPECT_EQ(result.results.at(4).kvs, Must(direct_.GetPrefix("key/")).kvs);
}

TEST_F(ExactlyOnce, ANestedTransactionsBranchesAreRebuiltHoweverManyRangesItNames) {
  Txn txn{.then = {Op::Put("key", "new")}};
  for (int i = 0; i < 60; ++i) {
    const std::string own = "own" + std::to_string(i);
    txn.then.push_back(Op::Nested({{Condition::ValueIs(i % 2 == 0 ? "key" : own, "old")},
                                   {Op::Put(own, "then"), Op::Read(KeyRange::Key("key"))},
                                   {Op::Put(own, "otherwise")}}));
  }
  relay_.DropNextReply("own");
  const TxnResult result = Must(client_.Commit(txn));
  EXPECT_EQ(relay_.stats().replies_dropped, 1);
  EXPECT_TRUE(result.results.at(59).succeeded && !result.results.at(60).succeeded);
  EXPECT_THAT(Pairs(result.results.at(1).results.at(1).kvs), ElementsAre("key=new"));
  EXPECT_EQ(ValueOf(direct_, "own59"), "otherwise");
  EXPECT_EQ(Version("key"), 2);
}

TEST_F(ExactlyOnce, APutThatKeepsPartOfAKeyAppliesOnceAndIsNotTakenForAStaleReceipt) {
  const LeaseId lease = Must(direct_.GrantLease(600s)).id;
  Op keep = Op::Put("key", "", lease);
  keep.ignore_value = true;
  const Txn txn{{Condition::Absent("key")}, {}, {keep, Op::Read(KeyRange::Key("key"))}};
  relay_.DropNextReply("key");
  const std::vector<KeyValue> rebuilt = Must(client_.Commit(txn)).results.at(1).kvs;
  EXPECT_EQ(rebuilt, Must(direct_.List(KeyRange::Key("key"))).kvs);
  OutputOf(cluster_.Etcdctl({"del", "--prefix", kReceipts}));
  Must(client_.Commit(txn));
  relay_.HoldNextRequest("key");
  Must(client_.Put("key", "new", {.ignore_lease = true}));
  EXPECT_EQ(relay_.ReleaseHeld(), 1);
  EXPECT_EQ(Version("key"), 4);

  relay_.DropNextReply("absent");
  const absl::Status refusal = client_.Put("absent", "", {.ignore_value = true}).status();
  EXPECT_TRUE(absl::IsInvalidArgument(refusal) && !IsOutcomeUnknown(refusal)) << refusal;
}

TEST_F(ExactlyOnce, AnUpdateAppliesOnceEvenUnderAPolicyOfAtLeastOnce) {
  const auto append = [](Updater& keys) {
    keys.Put("key", Must(keys.Get("key")).value() + "+added");
    return absl::OkStatus();
  };
  relay_.DropNextReply("+added");
  EXPECT_EQ(Must(client_.WithRetry({.delivery = Delivery::kAtLeastOnce}).Update(append)).conflicts,
            0);
  EXPECT_EQ(relay_.stats().replies_dropped, 1);
  EXPECT_EQ(ValueOf(direct_, "key"), "old+added");
}

// Its receipt is gone, and so is the history that could have told.
TEST_F(ExactlyOnce, ALockOnASessionLeavesNoKeyWhenItsWriteCannotBeSettled) {
  const Session session = Must(Session::Create(client_, {.ttl = 600s}));
  const Lock lock = Must(Lock::Create(client_, "lock"));
  const auto acquire = [&] { return lock.Acquire({.session = &session}); };
  const Hold hold = Must(Interrupted(true, acquire, [&] {
    ExpireReceipts();
    CompactAll();
  }));
  EXPECT_THAT(KeysOnServer(cluster_, "lock/"), ElementsAre(hold.key()));
}

TEST_F(ExactlyOnce, ARequestThatLandsLateChangesNothing) {
  relay_.HoldNextRequest("key");
  Must(client_.Put("key", "first"));
  relay_.HoldNextRequest("key");
  Must(client_.Commit({{Condition::Absent("key")}, {Op::Put("key", "no")}, {Op::Put("key", "2")}}));
  Must(client_.Put("key", "last"));
  EXPECT_EQ(relay_.ReleaseHeld(), 2);
  EXPECT_EQ(ValueOf(direct_, "key"), "last");
  EXPECT_EQ(Version("key"), 4);
}

TEST_F(ExactlyOnce, AtLeastOnceRepeatsAndAtMostOnceSaysUnknown) {
  relay_.DropNextReply("key");
  Must(client_.Put("key", "twice", {.delivery = Delivery::kAtLeastOnce}));
  EXPECT_EQ(Version("key"), 3);
  relay_.DropNextReply("key");
  const auto once = client_.WithRetry({.delivery = Delivery::kAtMostOnce}).Put("key", "once");
  EXPECT_TRUE(IsOutcomeUnknown(once.status()));
  EXPECT_THAT(ErrorOf(once), HasSubstr("outcome unknown"));
  EXPECT_EQ(Version("key"), 4);
}

TEST_F(ExactlyOnce, HistorySettlesAWriteWhoseReceiptExpired) {
  const auto swap = [&] { return client_.CompareAndSwap("key", "old", "new"); };
  EXPECT_TRUE(Must(Interrupted(true, swap, [&] { ExpireReceipts(); })).swapped);
  EXPECT_EQ(Version("key"), 2);

  Must(client_.Put("key", "old"));
  EXPECT_TRUE(Must(Interrupted(false, swap, [&] { ExpireReceipts(); })).swapped);
  EXPECT_EQ(relay_.ReleaseHeld(), 1);
  EXPECT_EQ(Version("key"), 4);
}

TEST_F(ExactlyOnce, CompactionLosesTheDetailsButNotTheOutcome) {
  const auto remove = [&] { return client_.DeletePrefix("key/"); };
  EXPECT_TRUE(Must(Interrupted(true, remove, [&] { CompactAll(); })).details_lost);
}

TEST_F(ExactlyOnce, WithNoReceiptAndNoHistoryTheOutcomeIsUnknown) {
  const auto result = Interrupted(
      true, [&] { return client_.Put("key", "new"); },
      [&] {
        ExpireReceipts();
        CompactAll();
      });
  EXPECT_TRUE(IsOutcomeUnknown(result.status())) << result.status();
  EXPECT_EQ(Version("key"), 2);
}

TEST_F(ExactlyOnce, AWipedStoreMakesTheOutcomeUnknown) {
  const auto result = Interrupted(
      true, [&] { return client_.Put("key", "new"); }, [&] { cluster_.Wipe(); });
  EXPECT_TRUE(IsOutcomeUnknown(result.status()) && IsStoreReset(result.status()))
      << result.status();
  Must(client_.Put("key", "again"));
}

TEST_F(ExactlyOnce, AStoppedWriteIsUnknownAndIsThenShutOut) {
  std::stop_source stop;
  const std::string slot = KeysOnServer(cluster_, kReceipts).at(0);
  const auto result = Interrupted(
      false, [&] { return client_.Put("key", "late", {.call = {.stop = stop.get_token()}}); },
      [&] { stop.request_stop(); });
  EXPECT_TRUE(absl::IsCancelled(result.status()) && IsOutcomeUnknown(result.status()));
  ASSERT_TRUE(Eventually([&] { return KeysOnServer(cluster_, slot).empty(); }));
  EXPECT_EQ(relay_.ReleaseHeld(), 1);
  EXPECT_EQ(ValueOf(direct_, "key"), "old");
}

TEST_F(ExactlyOnce, WritesGoOnAfterSomebodyRemovesTheReceipts) {
  OutputOf(cluster_.Etcdctl({"del", "--prefix", kReceipts}));
  EXPECT_TRUE(Must(client_.CompareAndSwap("key", "old", "new")).swapped);
  ExpireReceipts();
  EXPECT_FALSE(
      Must(client_.Commit({{Condition::Absent("key")}, {}, {Op::Put("key", "")}})).succeeded);
  EXPECT_EQ(Version("key"), 3);
  EXPECT_TRUE(IsLeaseLost(client_.Put("key", "", {.lease = LeaseId{9}}).status()));
  EXPECT_TRUE(IsLeaseLost(
      client_.Commit({{Condition::Absent("key")}, {}, {Op::Put("k", "", LeaseId{9})}}).status()));
}

TEST_F(ExactlyOnce, ARefusedSwapMakesNoRevision) {
  const Revision before = Must(direct_.Get("key")).revision;
  EXPECT_EQ(Must(client_.CompareAndSwap("key", "other", "new")).revision, before);
}

TEST_F(ExactlyOnce, ReceiptsNeverShow) {
  Watcher watcher = client_.Watch(KeyRange::Prefix(""));
  EXPECT_EQ(NextUpdate(watcher).snapshot.value().size(), 3);
  Must(client_.Put("/a", "z"));
  const Strings receipts = KeysOnServer(cluster_, kReceipts);
  ASSERT_EQ(receipts.size(), 1);

  EXPECT_EQ(Must(direct_.GetPrefix("", {.count_only = true})).count, 4);
  const ListResult two = Must(client_.GetPrefix("", {.limit = 2}));
  EXPECT_THAT(Pairs(two.kvs), ElementsAre("/a=z", "key=old"));
  EXPECT_TRUE(two.more);
  const ListOptions top{
      .limit = 1, .sort_by = SortBy::kValue, .order = Order::kDescending, .keys_only = true};
  EXPECT_THAT(Pairs(Must(client_.GetPrefix("", top)).kvs), ElementsAre("/a="));
  EXPECT_EQ(ValueOf(client_, receipts[0]), "(absent)");
  EXPECT_THAT(ErrorOf(client_.Put(receipts[0], "")), HasSubstr("receipts"));
  const Condition none{.range = KeyRange::Prefix("/m"), .field = Condition::Field::kVersion};
  EXPECT_TRUE(Must(client_.Commit({.when = {none}})).succeeded);
  EXPECT_EQ(Must(client_.DeletePrefix(kReceipts)).deleted, 0);

  relay_.DropNextReply("receipts");
  EXPECT_EQ(Must(client_.DeletePrefix("")).deleted, 4);
  EXPECT_EQ(KeysOnServer(cluster_, ""), receipts);
  EXPECT_THAT(NextEvents(watcher, 5), ElementsAre("/a=z", "-/a", "-key", "-key/a", "-key/b"));
}

TEST_F(ExactlyOnce, ReceiptsVanishWithTheClient) {
  client_.Close();
  EXPECT_THAT(KeysOnServer(cluster_, kReceipts), IsEmpty());
  Must(ClientOf({cluster_.url() + "/dir"}, {.receipt_prefix = "/mine/"}).Put("k", "v"));
  EXPECT_THAT(KeysOnServer(cluster_, "/"), ElementsAre("/dir/k", HasSubstr("/dir/mine/")));
  EXPECT_TRUE(Eventually([&] { return KeysOnServer(cluster_, "/").size() == 1; }));
}

TEST_F(ExactlyOnce, ATransactionAtEtcdsLimitGoesWithoutAReceipt) {
  const LogCapture log;
  Txn txn;
  for (int i = 0; i < 128; ++i) txn.then.push_back(Op::Put(std::to_string(i), ""));
  Must(client_.Commit(txn));
  Must(client_.Commit(txn));
  EXPECT_EQ(log.Count("at most once"), 1);
  txn.then.push_back(Op::Put("one more", ""));
  EXPECT_THAT(ErrorOf(client_.Commit(txn)), HasSubstr("128 steps"));
  EXPECT_THAT(ErrorOf(client_.Put("k", std::string(2 << 20, 'x'))), HasSubstr("limit is 1572864"));
}

TEST(WithoutReceipts, ALockOnASessionDeletesAKeyThatLandsLate) {
  EtcdCluster cluster({.login = true});
  cluster.AddUser("team", "secret", "lock/");
  Relay relay(cluster.endpoint());
  const Store client = ClientOf({relay.endpoint()}, {.user = "team", .password = "secret"});
  const Session session = Must(Session::Create(client, {.ttl = 600s}));
  relay.HoldNextRequest("pid ");
  const Hold hold = Must(Must(Lock::Create(client, "lock")).Acquire({.session = &session}));
  const Revision before = Must(client.GetPrefix("lock/")).revision;
  Watcher watcher = client.Watch(KeyRange::Prefix("lock/"), {.after = before});
  ASSERT_EQ(relay.ReleaseHeld(), 1);
  EXPECT_THAT(NextEvents(watcher, 2), ElementsAre(HasSubstr("=pid "), HasSubstr("-lock/")));
  EXPECT_THAT(KeysOnServer(cluster, "lock/"), ElementsAre(hold.key()));
}

TEST(FullDatabase, PutsAreRefusedTrulyAndDeletesStillWork) {
  const EtcdCluster cluster({.flags = {"--quota-backend-bytes=2000000"}});
  const RetryingEtcdClient client = ClientOf(cluster.endpoints());
  const LogCapture log;
  int stored = 0;
  absl::Status refusal;
  while (refusal.ok()) {
    refusal = client.Put("k" + std::to_string(stored), std::string(100'000, 'x')).status();
    stored += refusal.ok() ? 1 : 0;
  }
  EXPECT_TRUE(absl::IsResourceExhausted(refusal) && !IsOutcomeUnknown(refusal)) << refusal;
  for (const absl::Status& error : {refusal, client.GrantLease(60s).status()}) {
    EXPECT_THAT(error.ToString(), AllOf(HasSubstr("NOSPACE"), HasSubstr("etcdctl alarm disarm")));
  }
  EXPECT_THAT(Must(client.Health())[0].alarms, ElementsAre("NOSPACE"));
  EXPECT_EQ(Must(client.Delete("k0")).deleted, 1);
  EXPECT_EQ(Must(client.DeletePrefix("k")).deleted, stored - 1);
  EXPECT_EQ(log.Count("the database is full"), 1);
}

class Batching : public RelayedEtcd {
 protected:
  // Started while the relay is stalled, so that they are all in flight together.
  std::vector<absl::StatusOr<WriteResult>> PutAll(const std::vector<Op>& puts) {
    std::vector<std::promise<absl::StatusOr<WriteResult>>> promises(puts.size());
    relay_.Stall();
    for (std::size_t i = 0; i < puts.size(); ++i) {
      batching_.PutAsync(puts[i].range.first(), puts[i].value,
                         {.lease = puts[i].lease, .previous = true},
                         [&promise = promises[i]](auto result) { promise.set_value(result); });
    }
    relay_.Stall(false);
    std::vector<absl::StatusOr<WriteResult>> results;
    for (auto& promise : promises) results.push_back(promise.get_future().get());
    batching_.Close();
    return results;
  }

  RetryingEtcdClient batching_ = ClientOf({relay_.endpoint()}, {.batch_puts = true});
};

TEST_F(Batching, ConcurrentPutsShareRevisionsAndApplyOnceThroughALostReply) {
  std::vector<Op> puts;
  for (int i = 0; i < 300; ++i) puts.push_back(Op::Put("k" + std::to_string(i), "v"));
  relay_.DropNextReply("k150");
  std::set<Revision> revisions;
  for (const auto& result : PutAll(puts)) revisions.insert(Must(result).revision);
  EXPECT_LE(revisions.size(), 12);
  EXPECT_EQ(relay_.stats().replies_dropped, 1);
  for (const KeyValue& kv : Must(direct_.GetPrefix("k")).kvs) EXPECT_EQ(kv.version, 1);
}

TEST_F(Batching, ASecondBatchDoesNotOvertakeAPutOfTheSameKey) {
  constexpr int kKeys = 40, kRounds = 5;
  std::vector<Op> puts;
  puts.reserve(std::size_t{kKeys} * kRounds);
  for (int i = 0; i < kKeys * kRounds; ++i) {
    puts.push_back(Op::Put("k" + std::to_string(i % kKeys) + ";", std::to_string(i)));
  }
  relay_.DropNextReply("k5;");
  const auto results = PutAll(puts);
  for (int i = kKeys; i < kKeys * kRounds; ++i) {
    EXPECT_EQ(Must(results[i]).previous.at(0).value, std::to_string(i - kKeys));
  }
  EXPECT_EQ(relay_.stats().replies_dropped, 1);
}

TEST_F(Batching, ALonePutWaitsForNothingAndTheDefaultIsOff) {
  const Revision first = Must(batching_.Put("a", "")).revision;
  EXPECT_EQ(Must(batching_.Put("b", "")).revision, first + 1);
  batching_ = client_;
  std::set<Revision> revisions;
  for (const auto& result : PutAll({Op::Put("a", ""), Op::Put("b", ""), Op::Put("c", "")})) {
    revisions.insert(Must(result).revision);
  }
  EXPECT_EQ(revisions.size(), 3);
}

TEST_F(Batching, APutThatPausesHoldsUpNoOther) {
  Must(batching_.Put("first", ""));
  relay_.HoldNextRequest("pausing");
  RetryPolicy slow = RetryPolicy::Fixed(2, 10min);
  slow.attempt_timeout = 100ms;
  batching_.PutAsync("pausing", "", {.call = {.retry = slow}}, nullptr);
  EXPECT_EQ(batching_.Put("other", "", {.call = {.timeout = kPatience}}).status(),
            absl::OkStatus());
}

TEST_F(Batching, PutsWithOtherAttemptTimeoutsTravelApart) {
  Must(batching_.Put("first", ""));
  Recorder<Revision> revisions;
  relay_.Stall();
  for (const int seconds : {30, 31, 32}) {
    batching_.PutAsync(std::to_string(seconds), "",
                       {.call = {.retry = {{.attempt_timeout = std::chrono::seconds(seconds)}}}},
                       [&](const auto& result) { revisions.Add(result.value().revision); });
  }
  relay_.Stall(false);
  ASSERT_TRUE(revisions.WaitForSize(3));
  EXPECT_LT(revisions.items()[1], revisions.items()[2]);
  batching_.Close();
}

TEST_F(Batching, ABadPutIsFoundByHalving) {
  std::vector<Op> puts;
  puts.reserve(64);
  for (int i = 0; i < 64; ++i) {
    puts.push_back(Op::Put("k" + std::to_string(i), "", i % 32 == 9 ? LeaseId{9} : LeaseId::kNone));
  }
  std::set<Revision> revisions;
  int refused = 0;
  for (const auto& result : PutAll(puts)) {
    if (result.ok()) revisions.insert(result->revision);
    refused += IsLeaseLost(result.status()) ? 1 : 0;
  }
  EXPECT_EQ(refused, 2);
  EXPECT_LT(revisions.size(), 25);
}

TEST_F(Batching, AStoppedPutIsNotSentAgainWithItsBatch) {
  Must(batching_.Put("first", ""));
  const std::stop_source stop;
  Recorder<absl::Status> results;
  const auto record = [&](const auto& result) { results.Add(result.status()); };
  relay_.Stall();
  relay_.HoldNextRequest("stopped");
  batching_.PutAsync("ahead", "", {}, nullptr);
  batching_.PutAsync("stopped", "", {.call = {.stop = stop.get_token()}}, record);
  batching_.PutAsync("kept", "", {}, record);
  relay_.Stall(false);
  ASSERT_TRUE(Eventually([&] { return relay_.stats().requests_held == 1; }));
  stop.request_stop();
  ASSERT_TRUE(results.WaitForSize(1));
  relay_.CutConnections();
  ASSERT_TRUE(results.WaitForSize(2));
  EXPECT_EQ(results.items()[1], absl::OkStatus());
  EXPECT_EQ(ValueOf(direct_, "stopped"), "(absent)");
  batching_.Close();
}

TEST_F(Batching, AStoppedPutLetsNoLaterOneOfItsKeyOvertake) {
  Must(batching_.Put("k", "0"));
  const std::stop_source stop;
  Recorder<absl::Status> results;
  const auto record = [&](const auto& result) { results.Add(result.status()); };
  relay_.HoldNextRequest("held");
  batching_.PutAsync("k", "held", {}, record);
  batching_.PutAsync("k", "stopped", {.call = {.stop = stop.get_token()}}, record);
  batching_.PutAsync("k", "last", {}, record);
  ASSERT_TRUE(Eventually([&] { return relay_.stats().requests_held == 1; }));
  stop.request_stop();
  ASSERT_TRUE(results.WaitForSize(1));
  EXPECT_FALSE(IsOutcomeUnknown(results.items()[0]));
  relay_.CutConnections();
  ASSERT_TRUE(results.WaitForSize(3));
  const KeyValue kv = Must(direct_.Get("k")).kv.value();
  EXPECT_EQ(kv.value, "last");
  EXPECT_EQ(kv.version, 3);
  batching_.Close();
}

TEST_F(Batching, PutsOfOneKeyKeepTheirOrderAndAnErrorStaysWithItsPut) {
  const auto results =
      PutAll({Op::Put("first", ""), Op::Put("k", "1"), Op::Put("k", "2"),
              Op::Put("bad", "", LeaseId{9}), Op::Put("k", "3"), Op::Put("j", "")});
  EXPECT_TRUE(IsLeaseLost(results[3].status()));
  EXPECT_THAT(Pairs(Must(results[2]).previous), ElementsAre("k=1"));
  EXPECT_THAT(Pairs(Must(results[4]).previous), ElementsAre("k=2"));
  EXPECT_THAT(Pairs(Must(direct_.GetPrefix("")).kvs), ElementsAre("first=", "j=", "k=3"));
}

}  // namespace
}  // namespace muster::test
