// Filters, nested transactions, Update, the options of a watch, and lease calls.
#include <gmock/gmock.h>

#include <atomic>

#include "any_store.h"
#include "embedded/codec.h"
#include "muster/session.h"
#include "support/eventually.h"
#include "support/relay.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Features : public AnyStore {
 protected:
  std::vector<std::string> Listed(const ListOptions& options) const {
    return KeysOf(store_.GetPrefix("", options).value().kvs);
  }
  static WatchUpdate Next(Watcher& watcher) { return watcher.Next({.timeout = kPatience}).value(); }
  static std::string Refusal(const absl::Status& status) {
    EXPECT_TRUE(absl::IsInvalidArgument(status) && !IsOutcomeUnknown(status)) << status;
    return std::string(status.message());
  }
};

TEST_P(Features, ReadsFilterByRevisionAndMayBeSerializable) {
  Put("a");
  const Revision b = Put("b"), c = Put("c"), a_again = Put("a", "new");
  EXPECT_THAT(Listed({.min_create_revision = b}), ElementsAre("b", "c"));
  EXPECT_THAT(Listed({.max_create_revision = b}), ElementsAre("a", "b"));
  EXPECT_THAT(Listed({.min_mod_revision = c}), ElementsAre("a", "c"));
  EXPECT_THAT(Listed({.max_mod_revision = c, .min_mod_revision = c}), ElementsAre("c"));
  EXPECT_THAT(Listed({.limit = 1, .order = Order::kDescending, .max_mod_revision = b}),
              ElementsAre("b"));
  EXPECT_EQ(store_.GetPrefix("", {.min_mod_revision = a_again}).value().count, 3);
  EXPECT_THAT(Refusal(store_.GetPrefix("", {.min_mod_revision = -1}).status()),
              HasSubstr("negative"));

  EXPECT_EQ(store_.Get("a", {.serializable = true}).value().kv.value().value, "new");
  EXPECT_THAT(Listed({.serializable = true}), ElementsAre("a", "b", "c"));
  EXPECT_GE(store_.CurrentRevision().value(), a_again);
  const Revision now = ResultOf<Revision>([&](auto done) {
                         store_.CurrentRevisionAsync({}, std::move(done));
                       }).value();
  EXPECT_LT(now, Put("d"));
}

TEST_P(Features, APutKeepsTheValueOrTheLeaseAndConditionsSeeLeases) {
  const LeaseId first = store_.GrantLease(600s).value().id,
                second = store_.GrantLease(600s).value().id;
  store_.Put("k/1", "old", {.lease = first}).value();
  store_.Put("k/1", "new", {.ignore_lease = true}).value();
  EXPECT_EQ(Get("k/1").lease, first);
  store_.Put("k/1", "", {.lease = second, .ignore_value = true}).value();
  EXPECT_EQ(Get("k/1").value, "new");
  EXPECT_THAT(store_.TimeToLive(first, {.keys = true}).value().keys, IsEmpty());
  EXPECT_THAT(store_.TimeToLive(second, {.keys = true}).value().keys, ElementsAre("k/1"));

  const auto holds = [&](const Condition& test) {
    return store_.Commit({{test}}).value().succeeded;
  };
  Condition all = Condition::LeaseIs("", second);
  all.range = KeyRange::Prefix("k/");
  EXPECT_TRUE(holds(all) && holds(Condition::LeaseIs("absent", LeaseId::kNone)));
  Put("k/2");
  EXPECT_FALSE(holds(all) || holds(Condition::LeaseIs("k/1", first)));

  EXPECT_THAT(Refusal(store_.Put("absent", "v", {.ignore_lease = true}).status()),
              HasSubstr("key not found"));
  Op keep = Op::Put("absent", "");
  keep.ignore_value = true;
  const Txn in_otherwise{{Condition::Present("absent")}, {}, {Op::Put("other", ""), keep}};
  EXPECT_THAT(Refusal(store_.Commit(in_otherwise).status()), HasSubstr("key not found"));
  EXPECT_FALSE(Has("other"));
  EXPECT_THAT(Refusal(store_.Put("k/1", "v", {.ignore_value = true}).status()),
              HasSubstr("ignore_value"));
}

TEST_P(Features, NestedConditionsSeeTheStateBeforeTheTransaction) {
  Put("old", "1");
  const Op inner = Op::Nested({.when = {Condition::Present("new")},
                               .then = {Op::Put("old", "wrong")},
                               .otherwise = {Op::Put("old", "2"), Op::Read(KeyRange::Prefix(""))}});
  const TxnResult result =
      store_
          .Commit({.then = {Op::Put("new", ""), Op::Nested({.then = {inner}})}}, {.previous = true})
          .value();
  EXPECT_TRUE(result.results.at(1).succeeded);
  const OpResult& innermost = result.results.at(1).results.at(0);
  EXPECT_FALSE(innermost.succeeded);
  EXPECT_EQ(innermost.results.at(0).kvs.at(0).value, "1");
  EXPECT_THAT(KeysOf(innermost.results.at(1).kvs), ElementsAre("new", "old"));
  EXPECT_EQ(Get("old").mod_revision, result.revision);
  EXPECT_EQ(inner.txn->then.at(0).range, KeyRange::Key("old")) << "the caller's copy was changed";

  const auto refusal = [&](const Txn& txn) { return Refusal(store_.Commit(txn).status()); };
  EXPECT_THAT(refusal({.then = {inner, Op::Put("old", "")}}), HasSubstr("twice"));
  EXPECT_THAT(refusal({.then = {inner, Op::Nested({.then = {Op::Delete(KeyRange::From("o"))}})}}),
              HasSubstr("both puts and deletes"));
  EXPECT_THAT(refusal({.then = {{.kind = Op::Kind::kTxn}}}), HasSubstr("`txn`"));
  Txn wide{.then = std::vector(100, Op::Read(KeyRange::Key("old")))};
  wide.then.push_back(Op::Nested(wide));
  EXPECT_THAT(refusal(wide), HasSubstr("too many operations"));
  Txn deep{.then = {Op::Put("deep", ""), Op::Read(KeyRange::Key("deep"), {.min_mod_revision = 1})}};
  for (int depth = 0; depth < 16; ++depth) deep = {.then = {Op::Nested(deep)}};
  store_.Commit(deep).value();
  EXPECT_TRUE(Has("deep"));
  EXPECT_THAT(refusal({.then = {Op::Nested(deep)}}), HasSubstr("16 deep"));
}

TEST_P(Features, UpdatesFromManyThreadsKeepASum) {
  Put("from", "60");
  const auto move_one = [](Updater& keys) -> absl::Status {
    const auto from = keys.Get("from"), to = keys.Get("to");
    if (!to.ok()) return to.status();
    const int left = std::stoi(from->value()), moved = std::stoi(to->value_or("0"));
    EXPECT_EQ(left + moved, 60) << "a run saw two revisions";
    keys.Put("from", std::to_string(left - 1));
    keys.Put("to", std::to_string(moved + 1));
    return absl::OkStatus();
  };
  std::vector<std::jthread> threads;
  for (int i = 0; i < 6; ++i) {
    threads.emplace_back([&, store = i % 2 == 0 ? store_ : server_.Connect()] {
      for (int n = 0; n < 10; ++n) EXPECT_EQ(store.Update(move_one).status(), absl::OkStatus());
    });
  }
  threads.clear();
  EXPECT_EQ(Get("to").value, "60");
}

TEST_P(Features, AnUpdateRunsAgainAtAConflictAndWritesNothingAtAnError) {
  int runs = 0;
  const auto claim = [&](Updater& keys) {
    const bool free = !keys.Get("owner").value();
    if (++runs == 1) Put("owner", "rival");
    keys.Put(free ? "won" : "lost", "first");
    keys.Put(free ? "won" : "lost", "last");
    keys.Delete("owner");
    EXPECT_EQ(keys.Get("owner").value(), std::nullopt);
    return absl::OkStatus();
  };
  const UpdateResult result = store_.Update(claim, {.prefetch = {"owner", "unread"}}).value();
  EXPECT_EQ(result.conflicts, 1);
  EXPECT_THAT(Listed({}), ElementsAre("lost"));
  EXPECT_EQ(Get("lost").value, "last");
  EXPECT_EQ(Get("lost").mod_revision, result.revision);

  const auto refuse = [](Updater& keys) { return keys.Put("k", ""), absl::NotFoundError("mine"); };
  EXPECT_EQ(store_.Update(refuse).status(), absl::NotFoundError("mine"));
  const auto careless = [](Updater& keys) {
    keys.Get(std::string(2 << 20, 'x')).IgnoreError();
    keys.Put("k", "");
    return absl::OkStatus();
  };
  EXPECT_THAT(Refusal(store_.Update(careless).status()), HasSubstr("too large"));
  const auto hopeless = [&](Updater& keys) {
    keys.Get("lost").IgnoreError();
    Put("lost");
    keys.Put("k", "");
    return absl::OkStatus();
  };
  EXPECT_TRUE(
      absl::IsDeadlineExceeded(store_.Update(hopeless, {.call = {.timeout = 100ms}}).status()));
  EXPECT_FALSE(Has("k"));
}

TEST_P(Features, AWatchStartsFromNowAndGivesPreviousValuesOrOneTypeOfEvent) {
  const Revision before = Put("k", "0");
  const KeyRange all = KeyRange::Prefix("");
  Watcher both = store_.Watch(all, {.from_now = true, .previous = true});
  Watcher puts = store_.Watch(all, {.from_now = true, .only = Event::Type::kPut});
  Watcher deletes = store_.Watch(all, {.only = Event::Type::kDelete});
  const WatchUpdate start = Next(both);
  EXPECT_TRUE(!start.snapshot && start.events.empty() && start.revision >= before);
  Next(puts);
  EXPECT_THAT(KeysOf(Next(deletes).snapshot.value()), ElementsAre("k"));
  Put("k", "1");
  store_.Delete("k").value();
  Put("k", "2");

  Watcher replay = store_.Watch(all, {.after = before, .previous = true});
  for (Watcher* watcher : {&both, &replay}) {
    std::vector<std::string> previous;
    while (previous.size() < 3) {
      for (const Event& event : Next(*watcher).events) {
        previous.push_back(event.previous ? event.previous->key + event.previous->value : "none");
      }
    }
    EXPECT_THAT(previous, ElementsAre("k0", "k1", "none"));
  }
  const Event first_put = Next(puts).events.at(0);
  EXPECT_TRUE(first_put.kv.value == "1" && !first_put.previous);
  Watcher all_puts = store_.Watch(all, {.after = before, .only = Event::Type::kPut});
  EXPECT_THAT(NextEvents(all_puts, 2), ElementsAre("put k=1", "put k=2"));
  EXPECT_THAT(NextEvents(deletes, 1), ElementsAre("delete k"));
  EXPECT_THAT(Refusal(store_.Watch(all, {.after = 1, .from_now = true}).Next().status()),
              HasSubstr("not both"));
}

TEST_P(Features, ProgressComesOnRequestAndNeverBeforeItsEvents) {
  const Revision start = Put("elsewhere");
  for (int i = 0; i < 5; ++i) {
    Put("w/brief");
    store_.Delete("w/brief").value();
  }
  Revision newest = Put("elsewhere");
  Watcher watcher = store_.Watch(KeyRange::Prefix("w/"), {.after = start});
  watcher.RequestProgress();
  std::size_t events = 0;
  WatchUpdate update;
  while (!(update = Next(watcher)).events.empty()) events += update.events.size();
  EXPECT_EQ(events, 10);
  EXPECT_GE(update.revision, newest);

  std::atomic<Revision> reached{0};
  Subscription idle = store_.Subscribe(KeyRange::Prefix("w/"), {},
                                       [&](const auto& next) { reached = next.value().revision; });
  ASSERT_TRUE(Eventually([&] { return reached > 0; }));
  newest = Put("elsewhere");
  idle.RequestProgress();
  EXPECT_TRUE(Eventually([&] { return reached >= newest; }));
}

TEST_P(Features, AScanStaysAtItsRevisionWhileKeysChange) {
  Txn fill;
  for (int i = 100; i < 200; ++i) fill.then.push_back(Op::Put(std::to_string(i), "old"));
  store_.Commit(fill).value();
  const std::vector<KeyValue> before = store_.GetPrefix("").value().kvs;
  std::vector<KeyValue> seen;
  const auto visit = [&](KeyValue kv) {
    if (seen.empty()) {
      Put("150", "new");
      Put("150", "newer");
      Put("1505");
      store_.DeletePrefix("19").value();
      store_.Delete("120").value();
    }
    seen.push_back(std::move(kv));
    return true;
  };
  store_.Scan(KeyRange::Prefix(""), visit).value();
  EXPECT_EQ(seen, before);
}

TEST_P(Features, LeasesAreListedAndAnExistingOneIsKeptAlive) {
  const Lease lease = store_.GrantLease(2s).value();
  const Session first = Session::Create(store_, {.lease = lease.id}).value();
  Session second = Session::Create(store_, {.lease = lease.id}).value();
  EXPECT_EQ(first.lease().ttl, lease.ttl);
  EXPECT_THAT(store_.ListLeases().value(), testing::Contains(lease.id));
  // One that is granted later, and left alone, serves as the clock.
  store_.Put("clock", "", {.lease = store_.GrantLease(2s).value().id}).value();
  ASSERT_TRUE(Eventually([&] { return !Has("clock"); }));
  EXPECT_EQ(store_.TimeToLive(lease.id).status(), absl::OkStatus());

  ASSERT_EQ(second.Close(), absl::OkStatus());
  EXPECT_EQ(first.state(), Session::State::kLost);
  const auto leases = ResultOf<std::vector<LeaseId>>(
      [&](auto done) { store_.ListLeasesAsync({}, std::move(done)); });
  EXPECT_THAT(leases.value(), testing::Not(testing::Contains(lease.id)));
  EXPECT_TRUE(IsLeaseLost(Session::Create(store_, {.lease = lease.id}).status()));
}

TEST(FeaturesOverHttp, NestedWritesAndRefusalsAreTrueThroughALostReply) {
  const HttpStoreServer server = HttpStoreServer::Start({.listen = "127.0.0.1:0"}).value();
  Relay relay(server.url().substr(server.url().find("//") + 2));
  const Store store = Connect(relay.endpoint()).value();
  relay.DropNextReply("commit");
  const Op create = Op::Nested({{Condition::Absent("k")}, {Op::Put("k", "")}});
  EXPECT_TRUE(store.Commit({.then = {create}}).value().results.at(0).succeeded);
  relay.DropNextReply("commit");
  const absl::Status refusal = store.Put("absent", "", {.ignore_value = true}).status();
  EXPECT_TRUE(absl::IsInvalidArgument(refusal) && !IsOutcomeUnknown(refusal)) << refusal;
  EXPECT_EQ(relay.stats().replies_dropped, 2);
}

TEST(FeaturesOverHttp, TheMasterDecodesNoDeeperThanTheLimit) {
  Txn txn;
  for (int depth = 1; depth <= 20; ++depth) {
    txn = {.then = {Op::Nested(txn)}};
    std::string bytes;
    embedded::Encode(txn, bytes);
    std::string_view rest = bytes;
    Txn decoded;
    EXPECT_EQ(embedded::Decode(rest, decoded), depth <= 18) << depth;
  }
}

INSTANTIATE_TEST_SUITE_P(, Features, testing::ValuesIn(kStoreKinds),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace muster::test
