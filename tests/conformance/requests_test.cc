// Reads, writes, transactions, leases and views.
#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <stop_token>
#include <thread>

#include "any_store.h"
#include "muster/session.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Field = Condition::Field;
using Relation = Condition::Relation;

using Requests = AnyStore;
INSTANTIATE_TEST_SUITE_P(On, Requests, ::testing::ValuesIn(kStoreKinds),
                         ::testing::PrintToStringParamName());

TEST_P(Requests, PutGetAndPrevious) {
  const GetResult absent = store_.Get("k").value();
  EXPECT_FALSE(absent.kv);
  const WriteResult first = store_.Put("k", "1", {.previous = true}).value();
  EXPECT_GT(first.revision, absent.revision);
  EXPECT_THAT(first.previous, IsEmpty());
  const KeyValue created{"k", "1", first.revision, first.revision, 1};
  EXPECT_EQ(Get("k"), created);

  const WriteResult second = store_.Put("k", "", {.previous = true}).value();
  EXPECT_THAT(second.previous, ElementsAre(created));
  EXPECT_EQ(Get("k"), (KeyValue{"k", "", first.revision, second.revision, 2}));
  EXPECT_GE(store_.Get("k").value().revision, second.revision);
  EXPECT_THAT(store_.Put("k", "3").value().previous, IsEmpty());
  EXPECT_EQ(server_.Connect().Get("k").value().kv.value().value, "3");

  for (const Delivery delivery :
       {Delivery::kExactlyOnce, Delivery::kAtLeastOnce, Delivery::kAtMostOnce}) {
    ASSERT_TRUE(store_.Put("d", "v", {.delivery = delivery}).ok());
    EXPECT_EQ(Get("d").version, 1);
    EXPECT_EQ(store_.Delete("d", {.delivery = delivery}).value().deleted, 1);
  }
}

TEST_P(Requests, DeletesCountAndReturnWhatTheyRemove) {
  for (const char* key : {"a", "a/1", "a/2", "a0", "b", "c", "d"}) Put(key, key);
  EXPECT_EQ(store_.Delete("none").value().deleted, 0);
  const KeyValue a = Get("a");
  const WriteResult one = store_.Delete("a", {.previous = true}).value();
  EXPECT_EQ(one.deleted, 1);
  EXPECT_THAT(one.previous, ElementsAre(a));
  EXPECT_THAT(KeysOf(store_.DeletePrefix("a/", {.previous = true}).value().previous),
              ElementsAre("a/1", "a/2"));
  const WriteResult range = store_.DeleteRange(KeyRange::Between("b", "d")).value();
  EXPECT_EQ(range.deleted, 2);
  EXPECT_THAT(range.previous, IsEmpty());
  EXPECT_EQ(store_.DeleteRange(KeyRange::Between("z", "a")).value().deleted, 0);
  EXPECT_EQ(store_.DeletePrefix("").value().deleted, 2);
  const Revision again = Put("a");
  EXPECT_EQ(Get("a"), (KeyValue{"a", "", again, again, 1}));
}

TEST_P(Requests, ListsInEachOrderWithLimitsKeysOnlyAndCounts) {
  // Each field gives another order.
  Put("b");
  Put("c");
  Put("c");
  Put("a");
  Put("c", "1");
  Put("b", "3");
  Put("a");
  Put("a");
  Put("a", "2");
  const std::pair<SortBy, std::vector<std::string>> orders[] = {
      {SortBy::kKey, {"a", "b", "c"}},
      {SortBy::kCreateRevision, {"b", "c", "a"}},
      {SortBy::kModRevision, {"c", "b", "a"}},
      {SortBy::kVersion, {"b", "c", "a"}},
      {SortBy::kValue, {"c", "a", "b"}}};
  for (const auto& [sort_by, ascending] : orders) {
    for (const Order order : {Order::kAscending, Order::kDescending}) {
      for (const std::int64_t limit : {0, 1, 2, 3, 4}) {
        for (const bool keys_only : {false, true}) {
          SCOPED_TRACE(::testing::Message() << int(sort_by) << int(order) << limit << keys_only);
          std::vector<std::string> expected = ascending;
          if (order == Order::kDescending) std::reverse(expected.begin(), expected.end());
          if (limit == 1 || limit == 2) expected.resize(limit);
          const ListResult list = store_.GetPrefix("", {limit, sort_by, order, keys_only}).value();
          EXPECT_EQ(KeysOf(list.kvs), expected);
          EXPECT_EQ(list.more, expected.size() < 3);
          EXPECT_EQ(list.count, 3);
          EXPECT_EQ(list.kvs.at(0).value.empty(), keys_only);
        }
      }
    }
  }
  const ListResult counted = store_.List(KeyRange::From("b"), {.count_only = true}).value();
  EXPECT_EQ(counted.count, 2);
  EXPECT_THAT(counted.kvs, IsEmpty());
  EXPECT_THAT(KeysOf(store_.List(KeyRange::Between("a", "c")).value().kvs), ElementsAre("a", "b"));
  EXPECT_THAT(KeysOf(store_.List(KeyRange::Key("b")).value().kvs), ElementsAre("b"));
  EXPECT_THAT(store_.List(KeyRange::Between("c", "a")).value().kvs, IsEmpty());
  EXPECT_THAT(store_.List(KeyRange::Between("a", "a")).value().kvs, IsEmpty());
}

TEST_P(Requests, SkipFirstLeavesOutOnlyTheKeyThatEqualsThePrefix) {
  Put("p/a");
  Put("p/b");
  const ListOptions options{.skip_first = true};
  EXPECT_THAT(KeysOf(store_.GetPrefix("p/", options).value().kvs), ElementsAre("p/a", "p/b"));
  Put("p/");
  const ListResult list = store_.GetPrefix("p/", options).value();
  EXPECT_THAT(KeysOf(list.kvs), ElementsAre("p/a", "p/b"));
  EXPECT_EQ(list.count, 2);
  EXPECT_THAT(KeysOf(store_.WithPrefix("p/").GetPrefix("", options).value().kvs),
              ElementsAre("a", "b"));
}

TEST_P(Requests, LargeListingsAndScansAreOfOneRevision) {
  std::vector<std::string> keys;
  for (int batch = 0; batch < 7; ++batch) {
    Txn txn;
    for (int i = 0; i < 100; ++i) {
      keys.push_back("k" + std::to_string(1000 + keys.size()));
      txn.then.push_back(Op::Put(keys.back(), std::string(8'000, 'v')));
    }
    ASSERT_TRUE(store_.Commit(std::move(txn)).ok());
  }
  EXPECT_EQ(KeysOf(store_.GetPrefix("k").value().kvs), keys);
  const ListResult some = store_.GetPrefix("k", {.limit = 300}).value();
  EXPECT_EQ(some.kvs.size(), 300);
  EXPECT_TRUE(some.more);
  EXPECT_EQ(some.count, 700);
  EXPECT_EQ(store_.GetPrefix("k", {.order = Order::kDescending}).value().kvs.at(0).key, "k1699");

  std::vector<std::string> seen;
  Revision deleted_at = 0;
  const auto revision = store_.Scan(KeyRange::Prefix("k"), [&](const KeyValue& kv) {
    if (seen.empty()) deleted_at = store_.Delete("k1699").value().revision;
    seen.push_back(kv.key);
    return kv.value.size() == 8'000;
  });
  EXPECT_LT(revision.value(), deleted_at);
  EXPECT_EQ(seen, keys);

  int visits = 0;
  const auto stop_at_five = [&](const KeyValue& kv) { return ++visits < 5 && kv.value.empty(); };
  EXPECT_TRUE(store_.Scan(KeyRange::Prefix("k"), stop_at_five, {.keys_only = true}).ok());
  EXPECT_EQ(visits, 5);
}

TEST_P(Requests, KeysAndValuesAreArbitraryBytes) {
  std::string every_byte;
  for (int byte = 0; byte < 256; ++byte) every_byte += static_cast<char>(byte);
  const std::vector<std::string> keys = {every_byte, "%2F?a=b#\r\n", "a", "a\0"s,
                                         "a\xff",    "a\xff\xff",    "b", "\x80",
                                         "\xff",     "\xff\xff"};
  for (const std::string& key : keys) Put(key, key + every_byte);
  for (const std::string& key : keys) EXPECT_EQ(Get(key).value, key + every_byte);
  EXPECT_EQ(KeysOf(store_.GetPrefix("").value().kvs), keys);
  EXPECT_THAT(KeysOf(store_.GetPrefix("a\xff").value().kvs), ElementsAre("a\xff", "a\xff\xff"));
  EXPECT_THAT(KeysOf(store_.GetPrefix("\xff").value().kvs), ElementsAre("\xff", "\xff\xff"));
  EXPECT_EQ(store_.Delete("a").value().deleted, 1);
  EXPECT_TRUE(Has("a\0"s));
}

TEST_P(Requests, CompareAndSwap) {
  const CasResult on_absent = store_.CompareAndSwap("k", "", "x").value();
  EXPECT_FALSE(on_absent.swapped);
  EXPECT_FALSE(on_absent.current);
  EXPECT_TRUE(store_.CompareAndSwap("k", std::nullopt, "").value().swapped);
  const KeyValue empty = Get("k");
  EXPECT_EQ(store_.CompareAndSwap("k", std::nullopt, "x").value().current, empty);
  EXPECT_EQ(store_.CompareAndSwap("k", "other", "x").value().current, empty);

  const LeaseId lease = store_.GrantLease(60s).value().id;
  const CasResult swap =
      store_.CompareAndSwap("k", "", "1", {.lease = lease, .previous = true}).value();
  EXPECT_TRUE(swap.swapped);
  EXPECT_EQ(swap.previous, empty);
  EXPECT_EQ(Get("k"), (KeyValue{"k", "1", empty.create_revision, swap.revision, 2, lease}));
}

TEST_P(Requests, ThreadsAndConnectionsLoseNoUpdate) {
  Put("n", "0");
  std::vector<std::jthread> threads;
  for (int i = 0; i < 6; ++i) {
    threads.emplace_back([store = i % 2 ? store_ : server_.Connect()] {
      std::string seen = "0";
      for (int added = 0; added < 10;) {
        const std::string next = std::to_string(std::stoi(seen) + 1);
        const CasResult swap = store.CompareAndSwap("n", seen, next).value();
        added += swap.swapped;
        seen = swap.swapped ? next : swap.current.value().value;
      }
    });
  }
  threads.clear();
  EXPECT_EQ(Get("n").value, "60");
}

TEST_P(Requests, Conditions) {
  const Revision created = Put("r/a");
  const Revision modified = Put("r/a", "m");
  Put("r/b", "m");
  const auto holds = [&](const Condition& condition) {
    return store_.Commit({.when = {condition}}).value().succeeded;
  };
  const KeyRange key = KeyRange::Key("r/a");
  for (const auto& [field, actual] :
       {std::pair(Field::kVersion, Revision{2}), std::pair(Field::kCreateRevision, created),
        std::pair(Field::kModRevision, modified)}) {
    for (const int offset : {-1, 0, 1}) {
      EXPECT_EQ(holds({key, field, Relation::kEqual, "", actual + offset}), offset == 0);
      EXPECT_EQ(holds({key, field, Relation::kNotEqual, "", actual + offset}), offset != 0);
      EXPECT_EQ(holds({key, field, Relation::kLess, "", actual + offset}), offset > 0);
      EXPECT_EQ(holds({key, field, Relation::kGreater, "", actual + offset}), offset < 0);
    }
    EXPECT_TRUE(holds({KeyRange::Prefix("none"), field, Relation::kEqual, "", 0}));
  }
  EXPECT_TRUE(holds({key, Field::kValue, Relation::kLess, "\xff"}));
  EXPECT_TRUE(holds({key, Field::kValue, Relation::kGreater, "a"}));
  EXPECT_FALSE(holds({KeyRange::Key("none"), Field::kValue, Relation::kNotEqual, "a"}));
  EXPECT_TRUE(holds({KeyRange::Prefix("r/"), Field::kValue, Relation::kEqual, "m"}));
  EXPECT_FALSE(holds({KeyRange::Prefix("r/"), Field::kVersion, Relation::kEqual, "", 2}));
  EXPECT_TRUE(holds(Condition::Present("r/a")) && holds(Condition::Absent("none")));
  EXPECT_FALSE(holds(Condition::Present("none")) || holds(Condition::Absent("r/a")));
  EXPECT_TRUE(holds(Condition::CreatedAt("r/a", created)));
  EXPECT_TRUE(holds(Condition::ModifiedAt("r/a", modified)));
}

TEST_P(Requests, ATransactionRunsOneBranchAtOneRevision) {
  const Revision before = Put("old", "1");
  Txn txn{.when = {Condition::ValueIs("old", "1"), Condition::Absent("a")},
          .then = {Op::Put("a", "A"), Op::Delete(KeyRange::Key("old")), Op::Put("b", "B"),
                   Op::Read(KeyRange::Prefix(""))},
          .otherwise = {Op::Put("else", ""),
                        Op::Read(KeyRange::Prefix(""), {.max_create_revision = before})}};
  const TxnResult first = store_.Commit(txn, {.previous = true}).value();
  EXPECT_TRUE(first.succeeded);
  ASSERT_EQ(first.results.size(), 4);
  EXPECT_EQ(first.results[1].deleted, 1);
  EXPECT_THAT(KeysOf(first.results[1].kvs), ElementsAre("old"));
  EXPECT_THAT(first.results[3].kvs,
              ElementsAre(KeyValue{"a", "A", first.revision, first.revision, 1},
                          KeyValue{"b", "B", first.revision, first.revision, 1}));

  txn.otherwise[1].query.max_create_revision = first.revision;
  const TxnResult second = store_.Commit(txn).value();
  EXPECT_FALSE(second.succeeded);
  ASSERT_EQ(second.results.size(), 2);
  EXPECT_THAT(KeysOf(second.results[1].kvs), ElementsAre("a", "b"));
  EXPECT_EQ(second.results[1].count, 3);
  EXPECT_TRUE(store_.Commit({}).value().succeeded);
}

TEST_P(Requests, BadRequestsAreRefusedAndChangeNothing) {
  const auto refused = [&](Txn txn) {
    absl::Status status = store_.Commit(std::move(txn)).status();
    EXPECT_FALSE(IsOutcomeUnknown(status)) << status;
    return status;
  };
  EXPECT_TRUE(absl::IsInvalidArgument(refused({.then = {Op::Put("a", ""), Op::Put("a", "")}})));
  EXPECT_TRUE(absl::IsInvalidArgument(
      refused({.otherwise = {Op::Put("a", ""), Op::Delete(KeyRange::Prefix(""))}})));
  EXPECT_TRUE(IsLeaseLost(
      refused({.then = {Op::Put("a", ""), Op::Put("b", "", static_cast<LeaseId>(12345))}})));
  EXPECT_THAT(refused({.then = {Op::Put("a", std::string(1536 << 10, 'x'))}}).ToString(),
              HasSubstr("too large"));
  EXPECT_TRUE(absl::IsInvalidArgument(store_.GetPrefix("", {.limit = -1}).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(store_.GrantLease(0s).status()));
  Txn steps;
  for (int i = 0; i < 129; ++i) steps.then.push_back(Op::Put("k" + std::to_string(i), ""));
  const absl::Status too_many = refused(steps);
  EXPECT_TRUE(absl::IsInvalidArgument(too_many));
  EXPECT_THAT(too_many.ToString(), HasSubstr("too many operations"));
  EXPECT_EQ(store_.GetPrefix("").value().count, 0);

  steps.then.pop_back();
  EXPECT_EQ(store_.Commit(steps).status(), absl::OkStatus());
  const std::string largest(1535 << 10, '\xfe');
  ASSERT_EQ(store_.Put("large", largest).status(), absl::OkStatus());
  EXPECT_TRUE(Get("large").value == largest);
}

TEST_P(Requests, LeasesHoldKeysUntilRevoked) {
  const Lease lease = store_.GrantLease(600s).value();
  EXPECT_EQ(lease.ttl, 600s);
  for (const char* key : {"b", "a", "detached", "deleted"}) {
    ASSERT_TRUE(store_.Put(key, "", {.lease = lease.id}).ok());
  }
  Put("detached");
  ASSERT_TRUE(store_.Delete("deleted").ok());
  Put("deleted");
  EXPECT_EQ(Get("a").lease, lease.id);
  EXPECT_EQ(store_.RefreshLease(lease.id).value().ttl, 600s);
  const LeaseInfo info = store_.TimeToLive(lease.id, {.keys = true}).value();
  EXPECT_THAT(info.keys, ElementsAre("a", "b"));
  EXPECT_EQ(info.lease.id, lease.id);
  EXPECT_EQ(info.lease.ttl, 600s);
  EXPECT_TRUE(info.remaining > 500s && info.remaining <= 600s);
  EXPECT_THAT(store_.TimeToLive(lease.id).value().keys, IsEmpty());

  EXPECT_TRUE(store_.RevokeLease(lease.id).ok());
  EXPECT_THAT(KeysOf(store_.GetPrefix("").value().kvs), ElementsAre("deleted", "detached"));
  EXPECT_TRUE(store_.RevokeLease(lease.id).ok());
  EXPECT_TRUE(IsLeaseLost(store_.RefreshLease(lease.id).status()));
  EXPECT_TRUE(IsLeaseLost(store_.TimeToLive(lease.id).status()));
  EXPECT_TRUE(IsLeaseLost(store_.Put("a", "", {.lease = lease.id}).status()));

  EXPECT_EQ(store_.GrantLease(60s, {.id = lease.id}).value().id, lease.id);
  EXPECT_TRUE(absl::IsAlreadyExists(store_.GrantLease(60s, {.id = lease.id}).status()));
}

TEST_P(Requests, ASessionOutlivesItsTtlAndIsToldOfItsLoss) {
  Session session = Session::Create(store_, {.ttl = 3s}).value();
  ASSERT_TRUE(store_.Put("kept", "", {.lease = session.lease().id}).ok());
  ASSERT_TRUE(store_.Put("left", "", {.lease = store_.GrantLease(4s).value().id}).ok());
  ASSERT_TRUE(Eventually([&] { return !Has("left"); }));
  EXPECT_TRUE(Has("kept"));
  EXPECT_FALSE(session.lost().stop_requested());

  std::atomic<Session::State> state = Session::State::kInDoubt;
  const Subscription subscription = session.Subscribe([&](Session::State now) { state = now; });
  ASSERT_TRUE(Eventually([&] { return state == Session::State::kAlive; }));
  ASSERT_TRUE(server_.Connect().RevokeLease(session.lease().id).ok());
  EXPECT_TRUE(Eventually(
      [&] { return state == Session::State::kLost && session.lost().stop_requested(); }));

  session = Session::Create(store_, {.ttl = 600s}).value();
  ASSERT_TRUE(store_.Put("kept", "", {.lease = session.lease().id}).ok());
  EXPECT_TRUE(session.Close().ok());
  EXPECT_EQ(session.state(), Session::State::kLost);
  EXPECT_FALSE(Has("kept"));
}

TEST_P(Requests, EveryRequestHasAnAsynchronousTwin) {
  const Store& s = store_;
  const Lease lease = ResultOf<Lease>([&](Done<Lease> done) {
                        s.GrantLeaseAsync(60s, {}, std::move(done));
                      }).value();
  for (const char* key : {"a", "b/1", "b/2", "c", "d"}) {
    ASSERT_TRUE(ResultOf<WriteResult>([&](Done<WriteResult> done) {
                  s.PutAsync(std::string(key), std::string(100, 'v'), {.lease = lease.id},
                             std::move(done));
                }).ok());
  }
  const auto get =
      ResultOf<GetResult>([&](Done<GetResult> done) { s.GetAsync("a", {}, std::move(done)); });
  EXPECT_EQ(get.value().kv.value().value, std::string(100, 'v'));
  const auto list = ResultOf<ListResult>(
      [&](Done<ListResult> done) { s.ListAsync(KeyRange::From("c"), {}, std::move(done)); });
  EXPECT_THAT(KeysOf(list.value().kvs), ElementsAre("c", "d"));
  const auto prefix = ResultOf<ListResult>(
      [&](Done<ListResult> done) { s.GetPrefixAsync("b/", {.limit = 1}, std::move(done)); });
  EXPECT_THAT(KeysOf(prefix.value().kvs), ElementsAre("b/1"));
  const auto one = ResultOf<WriteResult>(
      [&](Done<WriteResult> done) { s.DeleteAsync("a", {}, std::move(done)); });
  EXPECT_EQ(one.value().deleted, 1);
  const auto two = ResultOf<WriteResult>(
      [&](Done<WriteResult> done) { s.DeletePrefixAsync("b", {}, std::move(done)); });
  EXPECT_EQ(two.value().deleted, 2);
  const auto range = ResultOf<WriteResult>([&](Done<WriteResult> done) {
    s.DeleteRangeAsync(KeyRange::Between("a", "d"), {}, std::move(done));
  });
  EXPECT_EQ(range.value().deleted, 1);
  const auto swap = ResultOf<CasResult>([&](Done<CasResult> done) {
    s.CompareAndSwapAsync("e", std::nullopt, "E", {}, std::move(done));
  });
  EXPECT_TRUE(swap.value().swapped);
  const auto txn = ResultOf<TxnResult>([&](Done<TxnResult> done) {
    s.CommitAsync({.when = {Condition::ValueIs("e", "E")}}, {}, std::move(done));
  });
  EXPECT_TRUE(txn.value().succeeded);
  const auto refreshed = ResultOf<Lease>(
      [&](Done<Lease> done) { s.RefreshLeaseAsync(lease.id, {}, std::move(done)); });
  EXPECT_EQ(refreshed.value().ttl, 60s);
  const auto info = ResultOf<LeaseInfo>(
      [&](Done<LeaseInfo> done) { s.TimeToLiveAsync(lease.id, {.keys = true}, std::move(done)); });
  EXPECT_THAT(info.value().keys, ElementsAre("d"));
  const auto revoked = ResultOf<bool>([&](Done<bool> done) {
    s.RevokeLeaseAsync(lease.id, {}, [done = std::move(done)](const absl::Status& status) mutable {
      std::move(done)(status.ok());
    });
  });
  EXPECT_TRUE(revoked.value());
  EXPECT_FALSE(Has("d"));
}

TEST_P(Requests, ManyWritesInFlightEachApplyOnce) {
  std::atomic<int> done = 0;
  for (int i = 0; i < 500; ++i) {
    store_.PutAsync("k", "v", {}, [&](const auto& result) { done += result.ok(); });
  }
  EXPECT_TRUE(Eventually([&] { return done == 500; }));
  EXPECT_EQ(Get("k").version, 500);
  store_.Close();
}

TEST_P(Requests, AStoppedCallDoesNothing) {
  std::stop_source stop;
  stop.request_stop();
  const absl::Status status = store_.Put("k", "", {.call = {.stop = stop.get_token()}}).status();
  EXPECT_TRUE(absl::IsCancelled(status));
  EXPECT_FALSE(IsOutcomeUnknown(status));
  EXPECT_FALSE(Has("k"));
  EXPECT_TRUE(store_.WithRetry(RetryPolicy::Fixed(1, 0ms)).Get("k").ok());
  EXPECT_TRUE(absl::IsInvalidArgument(store_.WithRetry({.multiplier = 0}).Get("k").status()));
}

TEST_P(Requests, APrefixViewSeesAndTouchesOnlyItsKeys) {
  for (const char* key : {"a", "job", "job0", "z"}) Put(key);
  const Store view = store_.WithPrefix("jo").WithPrefix("b/");
  const LeaseId lease = view.GrantLease(60s).value().id;
  ASSERT_TRUE(view.Put("k", "1", {.lease = lease}).ok());
  ASSERT_TRUE(store_.Put("outside", "", {.lease = lease}).ok());
  EXPECT_EQ(Get("job/k").value, "1");
  EXPECT_EQ(view.Get("k").value().kv.value().key, "k");
  EXPECT_THAT(view.TimeToLive(lease, {.keys = true}).value().keys, ElementsAre("k"));
  EXPECT_EQ(view.CompareAndSwap("k", "0", "").value().current.value().key, "k");
  const TxnResult txn = view.Commit({.when = {Condition::ValueIs("k", "1"), Condition::Absent("a")},
                                     .then = {Op::Put("m", ""), Op::Read(KeyRange::From(""))}})
                            .value();
  EXPECT_THAT(KeysOf(txn.results.at(1).kvs), ElementsAre("k", "m"));
  std::string scanned;
  ASSERT_TRUE(view.Scan(KeyRange::From("l"),
                        [&](const KeyValue& kv) { return !scanned.append(kv.key).empty(); })
                  .ok());
  EXPECT_EQ(scanned, "m");
  EXPECT_THAT(KeysOf(view.DeletePrefix("", {.previous = true}).value().previous),
              ElementsAre("k", "m"));
  EXPECT_EQ(store_.GetPrefix("").value().count, 5);
}

TEST_P(Requests, ADirectoryViewDropsLeadingDotsAndSlashes) {
  const Store backends = store_.WithDirectory();
  ASSERT_TRUE(backends.Put("./a/b", "1").ok());
  ASSERT_TRUE(backends.Commit({.then = {Op::Put("../c", "2")}}).ok());
  ASSERT_TRUE(store_.WithDirectory("./other").Put("/k", "").ok());
  EXPECT_THAT(KeysOf(store_.GetPrefix("").value().kvs),
              ElementsAre("/backends/a/b", "/backends/c", "/other/k"));
  EXPECT_EQ(backends.Get("/a/b").value().kv.value().value, "1");
  EXPECT_TRUE(backends.CompareAndSwap("/c", "2", "3").value().swapped);
  Put("/backends/");
  EXPECT_THAT(KeysOf(backends.GetPrefix("/", {.skip_first = true}).value().kvs),
              ElementsAre("a/b", "c"));
  EXPECT_EQ(backends.DeletePrefix("/a").value().deleted, 1);
}

TEST_P(Requests, FieldsThatDoNotFitAreRefused) {
  const KeyRange key = KeyRange::Key("k");
  for (const Txn& txn : {
           Txn{.when = {{.range = key, .value = "x"}}},
           Txn{.when = {{.range = key, .field = Condition::Field::kValue, .number = 1}}},
           Txn{.then = {{.range = key, .value = "v"}}},
           Txn{.otherwise = {{.kind = Op::Kind::kDelete, .range = key, .lease = LeaseId{1}}}},
       }) {
    EXPECT_TRUE(absl::IsInvalidArgument(store_.Commit(txn).status()));
  }
}

}  // namespace
}  // namespace muster::test
