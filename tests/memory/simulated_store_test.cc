#include "muster/testing/simulated_store.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <string>
#include <vector>

#include "muster/log.h"
#include "muster/memory_store.h"
#include "muster/session.h"
#include "store/access.h"

namespace muster {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Simulated : public ::testing::Test {
 protected:
  std::int64_t Version(const std::string& key) const {
    return observer_.Get(key).value().kv.value_or(KeyValue{}).version;
  }

  // Runs a blocking call on another thread, and returns once it waits for time to pass.
  template <class Call>
  auto Parked(Call call) const {
    auto result = std::async(std::launch::async, std::move(call));
    EXPECT_EQ(sim_.WaitUntilParked(), absl::OkStatus());
    return result;
  }

  SimulatedStore sim_;
  SimulatedClient client_ = sim_.Connect();
  SimulatedClient observer_ = sim_.Connect();
};

TEST_F(Simulated, ExactlyOnceGivesTheTrueAnswerAfterAnyFault) {
  for (const Fault fault :
       {Fault::kRefuse, Fault::kLoseRequest, Fault::kLoseReply, Fault::kLateRequest}) {
    const std::string key = "k" + std::to_string(static_cast<int>(fault));
    client_.network().Inject(fault, {.count = 2});
    EXPECT_TRUE(client_.CompareAndSwap(key, std::nullopt, "v").value().swapped);
    EXPECT_EQ(Version(key), 1);
    client_.network().Inject(fault);
    EXPECT_EQ(client_.Delete(key).value().deleted, 1);
    sim_.Advance(1min);
    EXPECT_EQ(Version(key), 0) << "a late request applied again";
  }
}

TEST_F(Simulated, AtLeastOnceAppliesTwice) {
  const PutOptions options{.delivery = Delivery::kAtLeastOnce};
  client_.network().Inject(Fault::kLoseReply);
  EXPECT_FALSE(client_.CompareAndSwap("swap", std::nullopt, "v", options).value().swapped);
  client_.network().Inject(Fault::kLateRequest, {.late_by = 5s});
  ASSERT_TRUE(client_.Put("k", "v", options).ok());
  EXPECT_EQ(Version("k"), 1);
  sim_.Advance(5s);
  EXPECT_EQ(Version("k"), 2);
}

TEST_F(Simulated, AtMostOnceRepeatsOnlyWhatWasNeverSent) {
  const PutOptions options{.delivery = Delivery::kAtMostOnce};
  client_.network().Inject(Fault::kRefuse);
  EXPECT_TRUE(client_.Put("k", "v", options).ok());
  client_.network().Inject(Fault::kLoseReply);
  EXPECT_TRUE(IsOutcomeUnknown(client_.Put("k", "v", options).status()));
  client_.network().Inject(Fault::kLoseRequest);
  EXPECT_TRUE(IsOutcomeUnknown(client_.Put("k", "v", options).status()));
  EXPECT_EQ(Version("k"), 2);
}

TEST_F(Simulated, ARefusalStaysTrueWhenAnEarlierAttemptArrivesLate) {
  const auto id = static_cast<LeaseId>(7);
  client_.network().Inject(Fault::kLateRequest);
  const absl::Status refused = client_.Put("k", "v", {.lease = id}).status();
  EXPECT_TRUE(IsLeaseLost(refused));
  EXPECT_FALSE(IsOutcomeUnknown(refused));
  ASSERT_TRUE(client_.GrantLease(60s, {.id = id}).ok());
  sim_.Advance(2s);
  EXPECT_EQ(Version("k"), 0);
}

TEST_F(Simulated, AWriteThatWasGivenUpMayLandLater) {
  client_.network().SetFaultRates({.delay = 3s});
  auto put = Parked([&] { return client_.Put("k", "v", {.call = {.timeout = 1s}}); });
  sim_.Advance(1s);
  EXPECT_TRUE(IsOutcomeUnknown(put.get().status()));
  EXPECT_EQ(Version("k"), 0);
  sim_.Advance(2s);
  EXPECT_EQ(Version("k"), 1);
}

TEST_F(Simulated, InjectionPicksItsRequestAndASilentFaultWaitsForTheTimeout) {
  sim_.network().Inject(Fault::kLoseReply,
                        {.kind = RequestKind::kWrite, .skip = 1, .silent = true});
  ASSERT_TRUE(client_.Get("k").ok());
  ASSERT_TRUE(client_.Put("k", "1").ok());
  auto put = Parked([&] { return client_.Put("k", "2"); });
  EXPECT_EQ(Version("k"), 2);
  sim_.Advance(RetryPolicy().attempt_timeout - 1ms);
  EXPECT_EQ(sim_.WaitUntilParked(1, 0ms), absl::OkStatus());
  sim_.Advance(1s);
  EXPECT_TRUE(put.get().ok());
  EXPECT_EQ(Version("k"), 2);
  EXPECT_EQ(client_.network().traffic().requests, 4);
  EXPECT_TRUE(absl::IsDeadlineExceeded(sim_.WaitUntilParked(1, 1ms)));
}

TEST_F(Simulated, APartitionCutsOneClientUntilItHeals) {
  client_.network().Partition();
  EXPECT_EQ(client_.state().phase, ConnectionState::Phase::kDisconnected);
  auto failed = Parked([&] { return client_.Put("k", "v", {.call = {.timeout = 10s}}); });
  sim_.Advance(10s);
  const absl::Status status = failed.get().status();
  EXPECT_TRUE(IsUnreachable(status));
  EXPECT_FALSE(IsOutcomeUnknown(status));
  EXPECT_EQ(client_.state().silence, 10s);

  auto put = Parked([&] { return client_.Put("k", "v"); });
  client_.network().Heal();
  EXPECT_TRUE(put.get().ok());
  EXPECT_EQ(Version("k"), 1);
}

TEST_F(Simulated, AStallHoldsRequestsAndEventsInOrder) {
  Watcher watcher = client_.Watch(KeyRange::Key("w"), {.after = 1});
  client_.network().Stall();
  ASSERT_TRUE(observer_.Put("w", "1").ok());
  ASSERT_TRUE(observer_.Put("w", "2").ok());
  auto put = Parked([&] { return client_.Put("k", "v"); });
  sim_.Advance(20s);
  EXPECT_EQ(Version("k"), 0);
  EXPECT_TRUE(absl::IsDeadlineExceeded(watcher.Next({.timeout = 0ms}).status()));
  client_.network().Heal();
  EXPECT_TRUE(put.get().ok());
  EXPECT_EQ(Version("k"), 1);
  EXPECT_EQ(watcher.Next().value().events.at(0).kv.value, "1");
  EXPECT_EQ(watcher.Next().value().events.at(0).kv.value, "2");
}

TEST_F(Simulated, AnUpdateThatKeepsConflictingEndsByItsDeadline) {
  const auto hopeless = [&](Updater& keys) {
    keys.Get("k").IgnoreError();
    keys.Put("k", "mine");
    return observer_.Put("k", "theirs").status();
  };
  auto update = Parked([&] { return client_.Update(hopeless, {.call = {.timeout = 2s}}); });
  while (sim_.elapsed() < 2s && update.wait_for(0s) != std::future_status::ready) {
    if (sim_.WaitUntilParked(1, 10ms).ok()) sim_.Advance(1ms);
  }
  EXPECT_EQ(update.wait_for(10s), std::future_status::ready);
  sim_.Advance(1s);
  EXPECT_TRUE(absl::IsDeadlineExceeded(update.get().status()));
}

TEST_F(Simulated, ALeaseEndsAtItsTtlUnlessASessionKeepsIt) {
  const Session session = Session::Create(client_, {.ttl = 6s}).value();
  ASSERT_TRUE(client_.Put("kept", "", {.lease = session.lease().id}).ok());
  ASSERT_TRUE(client_.Put("left", "", {.lease = client_.GrantLease(6s).value().id}).ok());
  sim_.Advance(5999ms);
  EXPECT_EQ(Version("left"), 1);
  sim_.Advance(1ms);
  EXPECT_EQ(Version("left"), 0);
  sim_.Advance(1h);
  EXPECT_EQ(Version("kept"), 1);

  std::vector<Session::State> states;
  const Subscription subscription =
      session.Subscribe([&](Session::State state) { states.push_back(state); });
  client_.network().Partition();
  sim_.Advance(7s);
  EXPECT_EQ(Version("kept"), 0);
  client_.network().Heal();
  ASSERT_TRUE(sim_.FlushCallbacks().ok());
  EXPECT_THAT(states,
              ElementsAre(Session::State::kAlive, Session::State::kInDoubt, Session::State::kLost));
}

TEST_F(Simulated, ExpireLeaseDeletesItsKeys) {
  const LeaseId id = client_.GrantLease(60s).value().id;
  ASSERT_TRUE(client_.Put("k", "v", {.lease = id}).ok());
  EXPECT_TRUE(sim_.ExpireLease(id).ok());
  EXPECT_EQ(Version("k"), 0);
  EXPECT_TRUE(IsLeaseLost(sim_.ExpireLease(id)));
}

TEST_F(Simulated, CompactionGivesASnapshotOrAnError) {
  Watcher resyncing = client_.Watch(KeyRange::Key("k"));
  Watcher strict = client_.Watch(KeyRange::Key("k"), {.after = resyncing.Next().value().revision});
  client_.network().Partition();
  ASSERT_TRUE(observer_.Put("k", "v").ok());
  sim_.Compact();
  client_.network().Heal();
  sim_.Advance(5s);
  EXPECT_EQ(resyncing.Next().value().snapshot.value().at(0).value, "v");
  EXPECT_TRUE(IsCompacted(strict.Next().status()));
}

TEST_F(Simulated, AResetIsNoticedByWatchesSessionsAndWritesInDoubt) {
  const Session session = Session::Create(client_).value();
  const Revision revision = client_.Put("k", "v").value().revision;
  Watcher resyncing = client_.Watch(KeyRange::Key("k"));
  ASSERT_TRUE(resyncing.Next().ok());
  Watcher strict = client_.Watch(KeyRange::Key("k"), {.after = revision});
  client_.network().Inject(Fault::kLoseReply, {.silent = true});
  auto put = Parked([&] { return client_.Put("other", "v"); });
  sim_.Reset();
  sim_.Advance(10s);
  const absl::Status status = put.get().status();
  EXPECT_TRUE(IsStoreReset(status) && IsOutcomeUnknown(status)) << status;
  EXPECT_EQ(Version("other"), 0);
  EXPECT_TRUE(resyncing.Next().value().store_reset);
  EXPECT_TRUE(IsStoreReset(strict.Next().status()));
  EXPECT_EQ(session.state(), Session::State::kLost);
}

// Writes and watches under every fault, and returns what was seen, and when.
std::string RunUnderFaults(std::uint64_t seed) {
  constexpr int kWrites = 200;
  const SimulatedStore sim({.seed = seed});
  const SimulatedClient store = sim.Connect({.retry = {.total_timeout = kForever}});
  sim.network().SetFaultRates({.refuse = 0.1,
                               .lose_request = 0.1,
                               .lose_reply = 0.1,
                               .late_request = 0.1,
                               .silent = 0.3,
                               .delay = 1ms,
                               .jitter = 50ms});
  const core::Client& client = core::Access::ClientOf(store);
  std::string trace;
  std::int64_t version = 0;
  int answers = 0;
  std::vector<core::Pending> pending;
  client.loop().Run([&] {
    pending.push_back(client.Watch(KeyRange::Key("k"), 1, [&](absl::StatusOr<WatchUpdate> update) {
      for (const Event& event : update.value().events) {
        EXPECT_EQ(event.kv.version, ++version);
        trace += event.kv.value + "@" + std::to_string(sim.elapsed().count()) + " ";
      }
    }));
    for (int i = 0; i < kWrites; ++i) {
      pending.push_back(client.Commit({.then = {Op::Put("k", std::to_string(i))}}, {}, {},
                                      [&](const auto& result) { answers += result.ok(); }));
    }
  });
  sim.Advance(1h);
  client.loop().Run([&] { pending.clear(); });
  EXPECT_EQ(answers, kWrites);
  EXPECT_EQ(version, kWrites);
  EXPECT_GT(store.network().traffic().requests, kWrites * 5 / 4);
  return trace;
}

TEST(SimulatedFaults, ASeedFixesTheWholeRun) {
  SetLogLevel(LogLevel::kError);
  const std::string first = RunUnderFaults(1);
  EXPECT_EQ(RunUnderFaults(1), first);
  for (std::uint64_t seed = 2; seed < 20; ++seed) EXPECT_NE(RunUnderFaults(seed), first);
}

TEST(SimulatedFaults, AClientOutlivesItsSimulationAndTheRealClockRuns) {
  const SimulatedClient client = SimulatedStore({.manual_clock = false}).Connect();
  client.network().SetFaultRates({.delay = 2ms});
  EXPECT_TRUE(client.Put("k", "v").ok());
}

TEST(MemoryStore, ReplacedValuesAreBoundedApartFromEvents) {
  const Store store = MakeMemoryStore({.history_bytes = 10'000});
  for (int i = 0; i < 20; ++i) store.Put(std::to_string(i), std::string(5'000, 'x')).value();
  const Revision full = store.CurrentRevision().value();
  const auto clear = [&](const KeyValue& /*kv*/) {
    return store.DeletePrefix("").ok() && store.Put("k", "").ok();
  };
  EXPECT_TRUE(IsCompacted(store.Scan(KeyRange::Prefix(""), clear).status()));
  EXPECT_TRUE(IsCompacted(
      store.Watch(KeyRange::Key("1"), {.after = full, .previous = true}).Next().status()));
  EXPECT_EQ(store.Watch(KeyRange::Key("1"), {.after = full}).Next().value().events.size(), 1);
}

TEST(MemoryStore, AKeysOnlyReadHasNoLeaseAsOnTheNewestEtcd) {
  const Store store = MakeMemoryStore();
  store.Put("k", "v", {.lease = store.GrantLease(60s).value().id}).value();
  EXPECT_EQ(store.GetPrefix("", {.keys_only = true}).value().kvs.at(0).lease, LeaseId::kNone);
}

TEST(MemoryStore, HistoryIsBounded) {
  const Store store = MakeMemoryStore({.history_bytes = 10'000});
  Revision last = 0;
  for (int i = 0; i < 100; ++i) last = store.Put("k", std::string(1000, 'x')).value().revision;
  EXPECT_TRUE(IsCompacted(store.Watch(KeyRange::Key("k"), {.after = last - 20}).Next().status()));
  EXPECT_EQ(store.Watch(KeyRange::Key("k"), {.after = last - 3}).Next().value().events.size(), 3);
}

TEST(MemoryStore, OneTransactionCannotCopyTheStoreManyTimes) {
  const Store store = MakeMemoryStore({.max_bytes = 10'000});
  ASSERT_TRUE(store.Put("a", std::string(4'000, 'x')).ok());
  const Op read = Op::Read(KeyRange::Prefix(""));
  EXPECT_TRUE(store.Commit({.then = {read, read}}).ok());
  EXPECT_TRUE(absl::IsResourceExhausted(store.Commit({.then = {read, read, read}}).status()));
}

TEST(SimulatedCallbacks, FlushingSaysWhenItGaveUp) {
  const SimulatedStore sim;
  const Store store = sim.Connect();
  std::promise<void> go;
  store.GetAsync("k", {}, [gate = go.get_future()](const auto&) { gate.wait(); });
  EXPECT_TRUE(absl::IsDeadlineExceeded(sim.FlushCallbacks(Duration(20))));
  go.set_value();
  EXPECT_TRUE(sim.FlushCallbacks().ok());
}

TEST(MemoryStore, AFullStoreRefusesGrowthAndNamesItsLimit) {
  const Store store = MakeMemoryStore({.max_bytes = 10'000});
  const std::string value(6'000, 'x');
  ASSERT_TRUE(store.Put("a", value).ok());
  const absl::Status full =
      store.Commit({.then = {Op::Put("small", ""), Op::Put("b", value)}}).status();
  EXPECT_TRUE(absl::IsResourceExhausted(full));
  EXPECT_THAT(full.ToString(), HasSubstr("10000 bytes"));
  EXPECT_FALSE(store.Get("small").value().kv);
  EXPECT_TRUE(store.Put("a", value).ok());
  ASSERT_TRUE(store.Delete("a").ok());
  EXPECT_TRUE(store.Put("b", value).ok());
}

}  // namespace
}  // namespace muster
