// The recipes on a simulated store, whose clock and network the test controls.
#include <atomic>
#include <set>

#include "fixture.h"
#include "muster/lock.h"
#include "muster/parameter_servers.h"
#include "muster/registry.h"
#include "muster/testing/simulated_store.h"

namespace muster::test {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using State = Hold::State;

class RecipeFaults : public testing::Test {
 protected:
  template <class T>
  T AdvanceUntil(std::future<T> future) {
    EXPECT_TRUE(Eventually([&] {
      if (!Ready(future)) sim_.Advance(250ms);
      return Ready(future);
    }));
    return future.get();
  }
  std::int64_t Count(const std::string& prefix) { return Must(other_.GetPrefix(prefix)).count; }

  SimulatedStore sim_;
  SimulatedClient client_ = sim_.Connect();
  SimulatedClient other_ = sim_.Connect();
  Lock lock_ = Must(Lock::Create(client_, "job"));
  Lock others_lock_ = Must(Lock::Create(other_, "job"));
};

TEST_F(RecipeFaults, HolderIsInDoubtBeforeAnotherHoldsAndThenLost) {
  const Hold hold = Must(lock_.Acquire({.ttl = 10s}));
  Calls<State> states;
  const Subscription subscription = hold.Subscribe([&](State state) { states.Add(state); });
  client_.network().Partition();
  sim_.Advance(9999ms);
  EXPECT_FALSE(Must(others_lock_.TryAcquire()));
  sim_.Advance(1ms);
  EXPECT_EQ(hold.state(), State::kInDoubt);
  sim_.Advance(1s);
  EXPECT_TRUE(Must(others_lock_.TryAcquire()));
  EXPECT_FALSE(hold.lost().stop_requested());

  client_.network().Heal();
  sim_.Advance(5s);
  ASSERT_TRUE(states.LastBecomes(State::kLost));
  EXPECT_THAT(states.all(), ElementsAre(State::kAlive, State::kInDoubt, State::kLost));
}

TEST_F(RecipeFaults, DoubtPassesIfTheLeaseSurvived) {
  const Hold hold = Must(lock_.Acquire({.ttl = 10s}));
  client_.network().Partition();
  sim_.Advance(9s);
  Must(other_.RefreshLease(hold.lease().id));  // As a new etcd leader does.
  sim_.Advance(2s);
  EXPECT_EQ(hold.state(), State::kInDoubt);
  client_.network().Heal();
  sim_.Advance(5s);
  EXPECT_EQ(hold.state(), State::kAlive);
  EXPECT_FALSE(Must(others_lock_.TryAcquire()));
}

// Its key would head the queue, and keep everybody out, without its owner ever being told.
TEST_F(RecipeFaults, WaiterWithShortAttemptsGetsTheLockFromASlowStore) {
  const Lock hasty = Must(Lock::Create(client_.WithRetry({.attempt_timeout = 50ms}), "job"));
  client_.network().Inject(Fault::kLoseRequest, {.kind = RequestKind::kWrite, .silent = true});
  auto waiter = InBackground([&] { return hasty.Acquire({.call = {.timeout = 20s}}); });
  ASSERT_EQ(sim_.WaitUntilParked(), absl::OkStatus());
  client_.network().SetFaultRates({.delay = 80ms});
  EXPECT_EQ(AdvanceUntil(std::move(waiter)).status(), absl::OkStatus());
}

TEST_F(RecipeFaults, WaiterThatGivesUpInAnOutageWithdrawsAfterIt) {
  const Hold hold = Must(others_lock_.Acquire());
  std::stop_source stop;
  auto timed =
      InBackground([&] { return lock_.Acquire({.ttl = kLongTtl, .call = {.timeout = 5s}}); });
  auto stopped = InBackground(
      [&] { return lock_.Acquire({.ttl = kLongTtl, .call = {.stop = stop.get_token()}}); });
  EXPECT_TRUE(ComesTo(other_, "job/", 3));
  client_.network().Partition();
  stop.request_stop();
  EXPECT_THAT(AdvanceUntil(std::move(stopped)).status(), IsError(StatusCode::kCancelled, "job"));
  EXPECT_TRUE(IsUnreachable(AdvanceUntil(std::move(timed)).status()));

  sim_.Advance(2min);
  EXPECT_EQ(Count("job/"), 3);
  client_.network().Heal();
  sim_.Advance(5s);
  EXPECT_EQ(Count("job/"), 1);
}

TEST_F(RecipeFaults, ReleaseThatFailsGoesOnInTheBackground) {
  Hold hold = Must(lock_.Acquire({.ttl = kLongTtl}));
  client_.network().Partition();
  EXPECT_TRUE(
      IsUnreachable(AdvanceUntil(InBackground([&] { return hold.Release({.timeout = 1s}); }))));
  EXPECT_EQ(hold.state(), State::kLost);
  client_.network().Heal();
  sim_.Advance(5s);
  EXPECT_EQ(Count("job/"), 0);
}

TEST_F(RecipeFaults, LostReplyLeavesOneKey) {
  Must(other_.Put("/ps_desired", "2"));
  client_.network().Inject(Fault::kLoseReply, {.kind = RequestKind::kWrite});
  const Hold hold = Must(AdvanceUntil(InBackground([&] { return lock_.Acquire(); })));
  EXPECT_EQ(Count("job/"), 1);
  EXPECT_TRUE(Must(other_.Commit({.when = {hold.fence()}})).succeeded);

  client_.network().Inject(Fault::kLoseReply, {.kind = RequestKind::kWrite});
  const IndexClaim claim =
      Must(AdvanceUntil(InBackground([&] { return ParameterServers(client_).Claim("a:1"); })));
  EXPECT_EQ(claim.index(), 0);
  EXPECT_EQ(Count("/ps/"), 1);
}

TEST_F(RecipeFaults, LateWriteDoesNotTakeTheLockAfterItsRelease) {
  client_.network().Inject(Fault::kLateRequest, {.kind = RequestKind::kWrite, .late_by = 2min});
  Hold hold = Must(AdvanceUntil(InBackground([&] { return lock_.Acquire({.ttl = kLongTtl}); })));
  ASSERT_TRUE(hold.Release().ok());
  sim_.Advance(3min);
  EXPECT_EQ(Count("job/"), 0);
}

TEST_F(RecipeFaults, WaitWithNoTimeoutFailsIfTheStoreIsNeverReached) {
  client_.network().Partition();
  auto lock = InBackground([&] { return lock_.Acquire().status(); });
  auto servers = InBackground([&] { return ParameterServers(client_).WaitForAll().status(); });
  ASSERT_TRUE(sim_.WaitUntilParked(2).ok());
  sim_.Advance(RetryPolicy{}.total_timeout);
  EXPECT_TRUE(IsUnreachable(lock.get()));
  EXPECT_TRUE(IsUnreachable(servers.get()));
}

TEST_F(RecipeFaults, WaiterSitsOutAnOutageLongerThanItsTtl) {
  Hold hold = Must(others_lock_.Acquire());
  auto waiter = InBackground([&] { return lock_.Acquire(); });
  EXPECT_TRUE(ComesTo(other_, "job/", 2));
  client_.network().Partition();
  EXPECT_TRUE(hold.Release().ok());
  sim_.Advance(5min);
  sim_.Compact();
  client_.network().Heal();
  const Hold next = Must(AdvanceUntil(std::move(waiter)));
  EXPECT_TRUE(Must(other_.Commit({.when = {next.fence()}})).succeeded);
}

TEST_F(RecipeFaults, RegistrationComesBackAfterALongOutage) {
  const Registration registration = Must(Must(Registry::Create(client_, "api")).Register("a:1"));
  client_.network().Partition();
  sim_.Advance(10min);
  EXPECT_EQ(Count("api/"), 0);
  EXPECT_FALSE(registration.registered());
  client_.network().Heal();
  sim_.Advance(5s);
  EXPECT_EQ(Count("api/"), 1);
  EXPECT_TRUE(registration.registered());
}

TEST_F(RecipeFaults, ResetLosesHoldsAndRegistrationsComeBack) {
  const Hold hold = Must(lock_.Acquire({.ttl = kLongTtl}));
  const Registration registration =
      Must(Must(Registry::Create(client_, "api")).Register("a:1", {.ttl = kLongTtl}));
  sim_.Reset();
  sim_.Advance(5s);
  EXPECT_TRUE(IsStoreReset(hold.why_lost())) << hold.why_lost();
  EXPECT_EQ(Count("api/"), 1);
}

TEST(RecipeProperty, LockAndIndicesStayExclusiveOnABadNetwork) {
  constexpr int kClients = 4, kRounds = 4;
  for (std::uint64_t seed = 1; seed <= 10; ++seed) {
    SCOPED_TRACE(seed);
    const SimulatedStore sim({.seed = seed});
    const Store referee = sim.Connect();
    Must(referee.Put("/ps_desired", "16"));
    std::atomic<int> inside = 0;
    std::vector<std::future<IndexClaim>> clients;
    for (int i = 0; i < kClients; ++i) {
      const SimulatedClient client = sim.Connect();
      client.network().SetFaultRates(
          {.refuse = 0.1, .lose_request = 0.1, .lose_reply = 0.1, .late_request = 0.1});
      clients.push_back(InBackground([&, client] {
        const HoldOptions options{.ttl = 24h, .call = {.timeout = 12h}};
        for (int round = 0; round < kRounds; ++round) {
          const Hold hold = Must(Must(Lock::Create(client, "job")).Acquire(options));
          EXPECT_EQ(++inside, 1);
          const auto queue = referee.GetPrefix("job/", {.sort_by = SortBy::kCreateRevision});
          EXPECT_EQ(Must(queue).kvs.at(0).key, hold.key());
          --inside;
        }
        return Must(ParameterServers(client).Claim("a:1", options));
      }));
    }
    std::vector<IndexClaim> claims;
    std::set<int> indices;
    for (auto& client : clients) {
      while (client.wait_for(1ms) != std::future_status::ready) sim.Advance(1s);
      claims.push_back(client.get());
      indices.insert(claims.back().index());
    }
    sim.Advance(1min);  // Late requests arrive.
    EXPECT_THAT(indices, ElementsAre(0, 1, 2, 3));
    EXPECT_EQ(Must(referee.GetPrefix("/ps/")).count, kClients);
    EXPECT_EQ(Must(referee.GetPrefix("job/")).count, 0);
  }
}

}  // namespace
}  // namespace muster::test
