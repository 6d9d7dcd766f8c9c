// What a lease's holder is told, and when.
#include <gtest/gtest.h>

#include <atomic>

#include "muster/errors.h"
#include "muster/lock.h"
#include "muster/master.h"
#include "support/eventually.h"
#include "support/test_store.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;

class LeaseNews : public testing::TestWithParam<StoreKind> {
 protected:
  TestStore server_{GetParam()};
  Store store_ = server_.Connect();
  // Its first refresh comes long after the test has ended.
  Session session_ = Session::Create(store_, {.ttl = 1h}).value();
  LeaseId lease_ = session_.lease().id;
};

TEST_P(LeaseNews, ARevokeByTheSameClientLosesTheSessionAtOnce) {
  const Session other = Session::Create(store_, {.ttl = 1h}).value();
  ASSERT_TRUE(store_.WithPrefix("view/").RevokeLease(lease_).ok());
  EXPECT_EQ(session_.state(), Session::State::kLost);
  EXPECT_EQ(other.state(), Session::State::kAlive);
}

TEST_P(LeaseNews, SoDoesAnAnswerThatTheLeaseIsGone) {
  const Session other = Session::Create(store_, {.ttl = 1h}).value();
  ASSERT_TRUE(server_.Connect().RevokeLease(lease_).ok());
  ASSERT_TRUE(server_.Connect().RevokeLease(other.lease().id).ok());
  EXPECT_TRUE(IsLeaseLost(store_.TimeToLive(lease_).status()));
  EXPECT_EQ(session_.state(), Session::State::kLost);
  EXPECT_TRUE(IsLeaseLost(store_.RefreshLease(other.lease().id).status()));
  EXPECT_EQ(other.state(), Session::State::kLost);
}

TEST_P(LeaseNews, SoDoesARefusedWrite) {
  ASSERT_TRUE(server_.Connect().RevokeLease(lease_).ok());
  EXPECT_TRUE(IsLeaseLost(store_.Put("k", "v", {.lease = lease_}).status()));
  EXPECT_TRUE(Eventually([&] { return session_.lost().stop_requested(); }));
}

TEST_P(LeaseNews, TheDeadlineMovesOnAndIsNeverMoreThanATtlAway) {
  using Clock = std::chrono::steady_clock;
  const Hold hold = Lock::Create(store_, "l")->Acquire({.ttl = 3s}).value();
  Master master = Master::Create(store_, {.job = "j", .heartbeat_ttl = 3s}).value();
  ASSERT_TRUE(master.SyncPeers().ok());
  const Clock::time_point start = Clock::now();
  std::atomic<Clock::time_point> of_hold, of_master;
  const auto into = [](std::atomic<Clock::time_point>& latest) {
    return [&latest](Clock::time_point deadline) {
      EXPECT_LE(deadline, Clock::now() + 3s);
      latest = deadline;
    };
  };
  const Subscription first = hold.SubscribeToLeaseDeadline(into(of_hold));
  const Subscription second = master.SubscribeToLeaseDeadline(into(of_master));
  EXPECT_TRUE(Eventually([&] { return std::min(of_hold.load(), of_master.load()) > start + 3s; }));
}

INSTANTIATE_TEST_SUITE_P(On, LeaseNews, testing::ValuesIn(kStoreKinds),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace muster::test
