// Locks and elections on the caller's session, and waits that take no thread.
#include <atomic>
#include <filesystem>

#include "fixture.h"
#include "muster/election.h"
#include "muster/lock.h"
#include "muster/parameter_servers.h"

namespace muster::test {
namespace {

using absl::StatusCode;

template <class T>
Done<T> Fulfilling(std::future<absl::StatusOr<T>>& future) {
  std::promise<absl::StatusOr<T>> promise;
  future = promise.get_future();
  return [promise = std::move(promise)](absl::StatusOr<T> result) mutable {
    promise.set_value(std::move(result));
  };
}

using FutureHold = std::future<absl::StatusOr<Hold>>;

class OnASession : public OnEachStore {
 protected:
  Session session_ = Must(Session::Create(store_, {.ttl = kLongTtl}));
  const HoldOptions options_{.call = kPatiently, .session = &session_};
  const Lock lock_ = Must(Lock::Create(store_, "job"));
};

TEST_P(OnASession, ContendersExcludeEachOtherAndLeaveTheLeaseAlone) {
  Hold hold = Must(lock_.Acquire(options_));
  EXPECT_EQ(hold.lease().id, session_.lease().id);
  EXPECT_FALSE(Must(lock_.TryAcquire(options_)));
  EXPECT_FALSE(Must(lock_.TryAcquire()));
  EXPECT_THAT(lock_.Acquire({.call = {.timeout = 50ms}, .session = &session_}).status(),
              IsError(StatusCode::kDeadlineExceeded, "job"));
  ASSERT_TRUE(ComesTo(store_, "job/", 1));

  FutureHold next;
  lock_.AcquireAsync(options_, Fulfilling(next));
  ASSERT_TRUE(ComesTo(store_, "job/", 2));
  EXPECT_FALSE(Ready(next));
  ASSERT_EQ(hold.Release(), absl::OkStatus());
  EXPECT_FALSE(Must(store_.Get(hold.key())).kv);
  EXPECT_GT(Must(next.get()).fencing_token(), hold.fencing_token());
  EXPECT_TRUE(ComesTo(store_, "job/", 0));
  EXPECT_EQ(store_.RefreshLease(session_.lease().id).status(), absl::OkStatus());
}

TEST_P(OnASession, ItsEndLosesHoldsAndEndsWaits) {
  const Election election = Must(Election::Create(store_, "chief"));
  std::future<absl::StatusOr<Leadership>> first, second;
  election.CampaignAsync("a", options_, Fulfilling(first));
  const Leadership leader = Must(first.get());
  ASSERT_EQ(leader.Proclaim("b"), absl::OkStatus());
  EXPECT_EQ(Must(election.WaitForLeader()).value, "b");
  election.CampaignAsync("c", options_, Fulfilling(second));
  ASSERT_TRUE(ComesTo(store_, "chief/", 2));

  ASSERT_EQ(session_.Close(), absl::OkStatus());
  EXPECT_TRUE(IsLeaseLost(leader.why_lost()));
  EXPECT_TRUE(IsLeaseLost(second.get().status()));
  EXPECT_TRUE(IsLeaseLost(lock_.Acquire(options_).status()));

  const Session foreign = Must(Session::Create(server_.Connect()));
  EXPECT_THAT(lock_.Acquire({.session = &foreign}).status(),
              IsError(StatusCode::kInvalidArgument, "connection"));
  EXPECT_THAT(ParameterServers(store_).Claim("a:1", options_).status(),
              IsError(StatusCode::kInvalidArgument, "session"));
}

ON_EACH_STORE(OnASession);

TEST(ManyLocks, AThousandShareOneLeaseAndTakeNoThreads) {
  const TestStore server(StoreKind::kEtcd);
  const Store store = server.Connect();
  const Session session = Must(Session::Create(store, {.ttl = kLongTtl}));
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const auto before = threads();
  std::vector<FutureHold> waits(1'000);
  for (std::size_t i = 0; i < waits.size(); ++i) {
    Must(Lock::Create(store, "lock" + std::to_string(i)))
        .AcquireAsync({.session = &session}, Fulfilling(waits[i]));
  }
  EXPECT_LT(threads() - before, 20);
  std::vector<Hold> holds;
  for (FutureHold& wait : waits) holds.push_back(Must(wait.get()));
  EXPECT_EQ(Must(store.TimeToLive(session.lease().id, {.keys = true})).keys.size(), 1'000);
  store.Close();
}

class SessionFaults : public testing::Test {
 protected:
  std::int64_t Queued() const { return Must(other_.GetPrefix("job/")).count; }

  SimulatedStore sim_;
  SimulatedClient client_ = sim_.Connect();
  SimulatedClient other_ = sim_.Connect();
  Session session_ = Must(Session::Create(client_, {.ttl = kLongTtl}));
  Lock lock_ = Must(Lock::Create(client_, "job"));
};

TEST_F(SessionFaults, AWriteThatLandsAfterItsCallGaveUpLeavesNoKey) {
  client_.network().Inject(Fault::kLateRequest,
                           {.kind = RequestKind::kWrite, .silent = true, .late_by = 3s});
  FutureHold wait;
  lock_.AcquireAsync({.call = {.timeout = 1s}, .session = &session_}, Fulfilling(wait));
  sim_.Advance(2500ms);
  EXPECT_TRUE(absl::IsDeadlineExceeded(wait.get().status()));
  sim_.Advance(1s);
  EXPECT_EQ(Queued(), 1);
  sim_.Advance(10s);
  EXPECT_EQ(Queued(), 0);
}

TEST_F(SessionFaults, DoubtIsSharedAndAFailedReleaseGoesOnInTheBackground) {
  Hold hold = Must(lock_.Acquire({.session = &session_}));
  client_.network().Partition();
  sim_.Advance(kLongTtl - 1s);
  Must(other_.RefreshLease(session_.lease().id));
  sim_.Advance(2s);
  EXPECT_EQ(hold.state(), Hold::State::kInDoubt);
  auto release = InBackground([&] { return hold.Release({.timeout = 1s}); });
  ASSERT_EQ(sim_.WaitUntilParked(), absl::OkStatus());
  sim_.Advance(1s);
  EXPECT_TRUE(IsUnreachable(release.get()));
  client_.network().Heal();
  sim_.Advance(5s);
  EXPECT_EQ(Queued(), 0);
  EXPECT_EQ(session_.state(), Session::State::kAlive);
}

TEST_F(SessionFaults, AWaitWithoutAThreadEndsAtAStopOrAtClose) {
  const Hold hold = Must(Must(Lock::Create(other_, "job")).Acquire());
  const std::stop_source stop;
  FutureHold stopped, closed;
  lock_.AcquireAsync({.call = {.stop = stop.get_token()}}, Fulfilling(stopped));
  lock_.AcquireAsync({.session = &session_}, Fulfilling(closed));
  EXPECT_EQ(Queued(), 3);
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(stopped.get().status()));
  EXPECT_EQ(Queued(), 2);
  client_.Close();
  EXPECT_TRUE(absl::IsCancelled(closed.get().status()));
}

}  // namespace
}  // namespace muster::test
