// Locks and elections, which share a queue.
#include "muster/lock.h"

#include "absl/strings/str_cat.h"
#include "fixture.h"
#include "muster/election.h"

namespace muster::test {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

class LockTest : public OnEachStore {
 protected:
  Lock lock_ = Must(Lock::Create(store_, "job"));
};
ON_EACH_STORE(LockTest);

TEST_P(LockTest, UsesEtcdsLayoutAndReleases) {
  Hold hold = Must(lock_.Acquire(kHold));
  const KeyValue kv = Must(store_.GetPrefix("job/")).kvs.at(0);
  EXPECT_EQ(kv.key, absl::StrCat("job/", absl::Hex(static_cast<std::int64_t>(kv.lease))));
  EXPECT_EQ(hold.key(), kv.key);
  EXPECT_EQ(hold.lease().id, kv.lease);
  EXPECT_EQ(hold.fencing_token(), kv.create_revision);
  EXPECT_EQ(hold.state(), Hold::State::kAlive);
  EXPECT_TRUE(hold.why_lost().ok());

  EXPECT_TRUE(hold.Release({.stop = hold.lost()}).ok());
  EXPECT_EQ(Must(store_.GetPrefix("job/")).count, 0);
  EXPECT_THAT(hold.why_lost(), IsError(StatusCode::kCancelled, "released"));
  EXPECT_TRUE(hold.Release().ok());
}

TEST_P(LockTest, GoesToWaitersInTheOrderTheyAsked) {
  Hold first = Must(lock_.Acquire(kHold));
  Calls<int> order;
  std::vector<std::future<Revision>> waiters;
  for (int i = 0; i < 6; ++i) {
    waiters.push_back(InBackground([&, i] {
      const Hold hold = Must(lock_.Acquire(kHold));
      order.Add(i);
      return hold.fencing_token();
    }));
    ASSERT_TRUE(ComesTo(store_, "job/", i + 2));
  }
  EXPECT_THAT(order.all(), ElementsAre());
  ASSERT_TRUE(first.Release().ok());
  Revision token = first.fencing_token();
  for (auto& waiter : waiters) {
    const Revision next = waiter.get();
    EXPECT_GT(next, std::exchange(token, next));
  }
  EXPECT_THAT(order.all(), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST_P(LockTest, TryGivesNothingWhileItIsHeld) {
  std::optional<Hold> hold = Must(lock_.TryAcquire(kHold));
  ASSERT_TRUE(hold);
  EXPECT_FALSE(Must(lock_.TryAcquire(kHold)));
  EXPECT_TRUE(ComesTo(store_, "job/", 1));
  ASSERT_TRUE(hold->Release().ok());
  EXPECT_TRUE(Must(lock_.TryAcquire(kHold)));
}

TEST_P(LockTest, TimeoutNamesTheHolderAndWithdraws) {
  const Hold hold = Must(lock_.Acquire(kHold));
  const absl::Status late = lock_.Acquire({.ttl = kLongTtl, .call = {.timeout = 1500ms}}).status();
  EXPECT_THAT(late, IsError(StatusCode::kDeadlineExceeded, hold.key() + "\" of \"pid "));
  EXPECT_FALSE(IsUnreachable(late));
  EXPECT_TRUE(ComesTo(store_, "job/", 1));
}

TEST_P(LockTest, AWaiterThatStopsDoesNotLetTheNextOneIn) {
  Hold hold = Must(lock_.Acquire(kHold));
  std::stop_source stop;
  auto quitter = InBackground(
      [&] { return lock_.Acquire({.ttl = kLongTtl, .call = {.stop = stop.get_token()}}); });
  EXPECT_TRUE(ComesTo(store_, "job/", 2));
  auto next = InBackground([&] { return lock_.Acquire(kHold); });
  EXPECT_TRUE(ComesTo(store_, "job/", 3));
  stop.request_stop();
  EXPECT_THAT(quitter.get().status(), IsError(StatusCode::kCancelled, "lock \"job\""));
  EXPECT_TRUE(ComesTo(store_, "job/", 2));
  EXPECT_EQ(next.wait_for(200ms), std::future_status::timeout);
  ASSERT_TRUE(hold.Release().ok());
  EXPECT_TRUE(next.get().ok());
}

TEST_P(LockTest, HolderHearsOfItsDeletedKeyAndIsFencedOut) {
  const Hold hold = Must(lock_.Acquire(kHold));
  Calls<Hold::State> states;
  const Subscription subscription = hold.Subscribe([&](Hold::State state) { states.Add(state); });
  const Txn write{.when = {hold.fence()}, .then = {Op::Put("data", "x")}};
  EXPECT_TRUE(Must(store_.Commit(write)).succeeded);

  Must(store_.Delete(hold.key()));
  EXPECT_FALSE(Must(store_.Commit(write)).succeeded);
  ASSERT_TRUE(states.LastBecomes(Hold::State::kLost));
  EXPECT_THAT(states.all(), ElementsAre(Hold::State::kAlive, Hold::State::kLost));
  EXPECT_THAT(hold.why_lost(), IsError(StatusCode::kAborted, "was deleted"));
  EXPECT_TRUE(Eventually([&] { return hold.lost().stop_requested(); }));
  EXPECT_TRUE(Eventually([&] { return IsLeaseLost(store_.TimeToLive(hold.lease().id).status()); }));
}

TEST_P(LockTest, WaiterWhoseLeaseIsLostQueuesAgain) {
  Hold hold = Must(lock_.Acquire(kHold));
  auto waiter = InBackground([&] { return lock_.Acquire(kHold); });
  ASSERT_TRUE(ComesTo(store_, "job/", 2));
  const LeaseId lost =
      Must(store_.GetPrefix("job/", {.sort_by = SortBy::kCreateRevision})).kvs.at(1).lease;
  ASSERT_TRUE(store_.RevokeLease(lost).ok());
  ASSERT_TRUE(ComesTo(store_, "job/", 2));
  EXPECT_FALSE(Ready(waiter));
  ASSERT_TRUE(hold.Release().ok());
  EXPECT_NE(Must(waiter.get()).lease().id, lost);
}

TEST_P(LockTest, NamesThatShareABeginningAreSeparateLocks) {
  std::vector<Hold> holds;
  for (const char* name : {"job/a", "job/a/b", "job/c", "job0", "job"}) {
    std::optional<Hold> hold = Must(Must(Lock::Create(store_, name)).TryAcquire(kHold));
    ASSERT_TRUE(hold) << name;
    holds.push_back(*std::move(hold));
  }
  // The holder is found even behind newer keys of other locks.
  holds.push_back(Must(Must(Lock::Create(store_, "job/d")).Acquire(kHold)));
  EXPECT_FALSE(Must(lock_.TryAcquire(kHold)));
}

TEST_P(LockTest, FencesInsideADirectory) {
  const Store directory = store_.WithDirectory();
  const Hold hold = Must(Must(Lock::Create(directory, "/job")).Acquire(kHold));
  EXPECT_TRUE(Must(directory.Commit({.when = {hold.fence()}})).succeeded);
  EXPECT_EQ(Must(store_.GetPrefix("/backends/job/")).count, 1);
  EXPECT_THAT(Lock::Create(directory, "./").status(),
              IsError(StatusCode::kInvalidArgument, "\"./\" is no lock name"));
}

TEST_P(LockTest, RefusesBadInput) {
  EXPECT_THAT(Lock::Create(store_, "").status(), IsError(StatusCode::kInvalidArgument, "empty"));
  EXPECT_THAT(lock_.Acquire({.ttl = 0s}).status(), IsError(StatusCode::kInvalidArgument, "TTL"));
}

TEST_P(LockTest, CloseEndsWaitersAndHolds) {
  const Store other = server_.Connect();
  const Lock lock = Must(Lock::Create(other, "job"));
  const Hold hold = Must(lock.Acquire(kHold));
  auto waiter = InBackground([&] { return lock.Acquire(); });
  EXPECT_TRUE(ComesTo(store_, "job/", 2));
  other.Close();
  EXPECT_THAT(waiter.get().status(), IsError(StatusCode::kCancelled, "closed"));
  EXPECT_THAT(hold.why_lost(), IsError(StatusCode::kCancelled, "closed"));
  EXPECT_THAT(lock.Acquire().status(), IsError(StatusCode::kCancelled, "closed"));
}

TEST_P(LockTest, CanBeWaitedForInsideACallback) {
  Hold hold = Must(lock_.Acquire(kHold));
  std::promise<absl::Status> acquired;
  store_.GetAsync("any", {},
                  [&](const auto&) { acquired.set_value(lock_.Acquire(kHold).status()); });
  EXPECT_TRUE(ComesTo(store_, "job/", 2));
  EXPECT_TRUE(hold.Release().ok());
  EXPECT_TRUE(Eventually([&] { return hold.lost().stop_requested(); }));
  EXPECT_TRUE(acquired.get_future().get().ok());
}

class ElectionTest : public OnEachStore {
 protected:
  Election election_ = Must(Election::Create(store_, "chief"));
};
ON_EACH_STORE(ElectionTest);

TEST_P(ElectionTest, ObserversFollowTheLeaderAndItsValue) {
  Calls<std::string> seen;
  const Subscription observer = election_.Subscribe([&](const auto& leader) {
    seen.Add(!leader.ok() ? "error" : *leader ? (*leader)->value : "none");
  });
  ASSERT_TRUE(seen.LastBecomes("none"));
  EXPECT_EQ(Must(election_.GetLeader()), std::nullopt);

  Leadership first = Must(election_.Campaign("a", kHold));
  ASSERT_TRUE(seen.LastBecomes("a"));
  auto second = InBackground([&] { return election_.Campaign("b", kHold); });
  ASSERT_TRUE(ComesTo(store_, "chief/", 2));
  ASSERT_TRUE(first.Proclaim("a2").ok());
  ASSERT_TRUE(seen.LastBecomes("a2"));
  EXPECT_EQ(Must(election_.GetLeader()), (Leader{"a2", first.key(), first.fencing_token()}));
  EXPECT_EQ(first.state(), Hold::State::kAlive);

  ASSERT_TRUE(first.Release().ok());
  Leadership next = Must(second.get());
  ASSERT_TRUE(seen.LastBecomes("b"));
  ASSERT_TRUE(next.Release().ok());
  ASSERT_TRUE(seen.LastBecomes("none"));
  EXPECT_THAT(seen.all(), ElementsAre("none", "a", "a2", "b", "none"));
}

TEST_P(ElectionTest, TryAndTimeoutLeaveTheLeaderAlone) {
  const std::optional<Leadership> leader = Must(election_.TryCampaign("secret", kHold));
  ASSERT_TRUE(leader);
  EXPECT_FALSE(Must(election_.TryCampaign("b", kHold)));
  const absl::Status late =
      election_.Campaign("c", {.ttl = kLongTtl, .call = {.timeout = 300ms}}).status();
  EXPECT_THAT(late, IsError(StatusCode::kDeadlineExceeded, "election \"chief\""));
  EXPECT_THAT(late.ToString(), testing::Not(testing::HasSubstr("secret")));
  EXPECT_TRUE(ComesTo(store_, "chief/", 1));
}

TEST_P(ElectionTest, WaitsForALeaderOfItsOwnName) {
  const Leadership nested = Must(Must(Election::Create(store_, "chief/x")).Campaign("x", kHold));
  EXPECT_THAT(election_.WaitForLeader({.timeout = 300ms}).status(),
              IsError(StatusCode::kDeadlineExceeded, "chief"));
  auto waiter = InBackground([&] { return election_.WaitForLeader(kPatiently); });
  const Leadership leader = Must(election_.Campaign("a", kHold));
  EXPECT_EQ(Must(waiter.get()).value, "a");
}

TEST_P(ElectionTest, DeposedLeaderCannotProclaim) {
  const Leadership leader = Must(election_.Campaign("a", kHold));
  ASSERT_TRUE(store_.RevokeLease(leader.lease().id).ok());
  EXPECT_THAT(leader.Proclaim("still a"), IsError(StatusCode::kAborted, "no longer the leader"));
  EXPECT_TRUE(Eventually([&] { return leader.lost().stop_requested(); }));
  EXPECT_EQ(Must(election_.GetLeader()), std::nullopt);
}

}  // namespace
}  // namespace muster::test
