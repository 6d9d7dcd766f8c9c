// How the nodes of a large job pace their retries while the store says that it is busy.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "etcd/classify.h"
#include "forwarding_backend.h"
#include "muster/testing/simulated_store.h"
#include "rendezvous/collectives.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/node_session.h"
#include "rendezvous/options.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::Ge;
using ::testing::Le;
using ::testing::SizeIs;

constexpr int kNodes = 10'000;
constexpr Duration kOwnPause = 100ms;
constexpr RetryPolicy kSteady{.initial_backoff = kOwnPause, .multiplier = 1, .jitter = 0};
constexpr RetryPolicy kHasty{.max_backoff = kOwnPause, .attempt_timeout = 50ms, .max_attempts = 3};

// Which requests the store refuses, and when it did.
struct Refusals {
  template <class T>
  core::Pending Refuse(const core::Attempt& attempt, core::Reply<T> reply) {
    times.push_back(loop->Now());
    timeouts.push_back(attempt.timeout);
    return loop->Soon([reply = std::move(reply)]() mutable {
      std::move(reply)(etcd::ToFailure(absl::UnknownError("etcdserver: too many requests")));
    });
  }

  core::Loop* loop = nullptr;
  std::string what;  // "grant", or the end of the key of a transaction's first step.
  std::vector<core::TimePoint> times;
  std::vector<Duration> timeouts;
};

class RefusedWrite final : public core::Write {
 public:
  explicit RefusedWrite(Refusals& refusals) : refusals_(refusals) {}

  core::Pending Try(const core::Attempt& attempt, core::Reply<TxnResult> reply) override {
    return refusals_.Refuse<TxnResult>(attempt, std::move(reply));
  }
  bool in_doubt() const override { return false; }

 private:
  Refusals& refusals_;
};

class BusyBackend final : public ForwardingBackend {
 public:
  BusyBackend(Backend& inner, Refusals& refusals) : ForwardingBackend(inner), refusals_(refusals) {}

  std::unique_ptr<core::Write> NewWrite(Txn txn, Delivery delivery) override {
    if (!txn.then.empty() && txn.then[0].range.first().ends_with(refusals_.what)) {
      return std::make_unique<RefusedWrite>(refusals_);
    }
    return ForwardingBackend::NewWrite(std::move(txn), delivery);
  }
  core::Pending Grant(Lease wanted, const core::Attempt& attempt,
                      core::Reply<Lease> reply) override {
    if (refusals_.what == "grant") return refusals_.Refuse<Lease>(attempt, std::move(reply));
    return ForwardingBackend::Grant(wanted, attempt, std::move(reply));
  }

 private:
  Refusals& refusals_;
};

class BusyStore : public ::testing::Test {
 protected:
  BusyStore() { refusals_.loop = &core::Access::ConnectionOf(direct_)->loop(); }
  ~BusyStore() override {
    refusals_.loop->Run([this] {
      call_.Cancel();
      node_.reset();
      round_.reset();
    });
  }

  core::Client Client(const RetryPolicy& policy) const {
    return core::Access::ClientOf(busy_).WithRetry(policy);
  }

  void Join(const RetryPolicy& policy, const CallOptions& call) {
    const MasterOptions options{.job = "job", .name = "a", .min_peers = kNodes};
    refusals_.loop->Run([&] {
      node_ = std::make_unique<rendezvous::NodeSession>(Client(policy),
                                                        rendezvous::Normalize(options).value());
      call_ = node_->Sync({.call = call}, [](const auto& /*never a round*/) {});
    });
  }

  void Arrive(const RetryPolicy& policy, const CallOptions& call, std::string_view value = "") {
    refusals_.loop->Run([&] {
      if (round_ == nullptr) {
        round_ = std::make_shared<rendezvous::RoundContext>(
            rendezvous::Membership{.name = "a", .size = kNodes}, Client(policy));
      }
      refusals_.times.clear();
      call_ = rendezvous::AllGather(round_, "b", value, call, [](const auto& /*never passed*/) {});
    });
  }

  std::vector<Duration> PausesWithin(Duration span) {
    store_.Advance(span);
    std::vector<Duration> pauses;
    refusals_.loop->Run([&] {
      for (std::size_t i = 1; i < refusals_.times.size(); ++i) {
        pauses.push_back(core::Elapsed(refusals_.times[i - 1], refusals_.times[i]));
      }
    });
    return pauses;
  }

  std::vector<Duration> TimeoutsWithin(Duration span) {
    store_.Advance(span);
    std::vector<Duration> timeouts;
    refusals_.loop->Run([&] { timeouts = refusals_.timeouts; });
    return timeouts;
  }

  static auto KeepTheirPace() { return AllOf(SizeIs(Ge(5)), Each(kOwnPause)); }

  Refusals refusals_;
  SimulatedStore store_;
  SimulatedClient direct_ = store_.Connect();
  Store busy_ = Behind<BusyBackend>(direct_, refusals_);
  std::unique_ptr<rendezvous::NodeSession> node_;
  rendezvous::RoundPtr round_;
  core::Pending call_;
};

// The requests that every node sends at once: a lease's grant, a join and a barrier's arrival.
class Rush : public BusyStore, public ::testing::WithParamInterface<std::string> {
 protected:
  void Send(const RetryPolicy& policy, const CallOptions& call) {
    if (GetParam() == "arrival") {
      refusals_.what = "/in/0";
      return Arrive(policy, call);
    }
    refusals_.what = GetParam() == "join" ? rendezvous::MemberKey("a") : "grant";
    Join(policy, call);
  }
};

INSTANTIATE_TEST_SUITE_P(Of, Rush, ::testing::Values("grant", "join", "arrival"),
                         [](const auto& test) { return test.param; });

TEST_P(Rush, GivesTheStoreMoreRest) {
  Send(kSteady, {});
  EXPECT_THAT(PausesWithin(20s), AllOf(SizeIs(Ge(4)), Each(AllOf(Ge(500ms), Le(10s)))));
}

TEST_P(Rush, TriesUntilTheCallsDeadline) {
  Send(kSteady, {.timeout = 10s});
  Duration left = 10s;
  for (const Duration pause : PausesWithin(left - 1ms)) {
    EXPECT_LE(pause, std::max(left / 2, kOwnPause));
    left -= pause;
  }
  EXPECT_LE(left, kOwnPause);
}

TEST_P(Rush, KeepsItsPaceIfTheClientCountsAttempts) {
  Send(RetryPolicy::Fixed(20, kOwnPause), {});
  EXPECT_THAT(PausesWithin(1s), KeepTheirPace());
}

TEST_P(Rush, KeepsItsPaceIfTheCallCountsAttempts) {
  Send(RetryPolicy(), {.retry = RetryPolicy::Fixed(20, kOwnPause)});
  EXPECT_THAT(PausesWithin(1s), KeepTheirPace());
}

// The call's own limits, which would end its short attempts, do not apply to these requests.
TEST_F(BusyStore, AJoinKeepsTheStoresTimeForAnAttempt) {
  refusals_.what = rendezvous::MemberKey("a");
  Join(kSteady, {.retry = kHasty});
  EXPECT_THAT(TimeoutsWithin(1s), AllOf(SizeIs(Ge(5)), Each(kSteady.attempt_timeout)));
}

TEST_F(BusyStore, AnArrivalKeepsTheStoresTimeForAnAttempt) {
  refusals_.what = "/in/0";
  Arrive(kSteady, {.retry = kHasty});
  EXPECT_THAT(TimeoutsWithin(1s), AllOf(SizeIs(Ge(5)), Each(kSteady.attempt_timeout)));
}

TEST_F(BusyStore, AnArrivalThatIsSentAgainKeepsItsFirstValue) {
  refusals_.what = "/in/0";
  Arrive(kSteady, {.timeout = 1s}, "first");
  store_.Advance(2s);
  refusals_.loop->Run([&] { refusals_.what = "nothing"; });
  Arrive(kSteady, {}, "second");
  store_.Advance(1s);
  const std::string data = rendezvous::DataPrefix(rendezvous::State().generation);
  EXPECT_EQ(direct_.Get(data + "g/b/0/in/0").value().kv.value_or(KeyValue()).value, "first");
}

TEST_F(BusyStore, ARepeatedBarrierIsPacedByTheLatestCall) {
  refusals_.what = "/in/0";
  Arrive(kSteady, {.timeout = 1s});
  store_.Advance(2s);
  Arrive(kSteady, {});
  EXPECT_THAT(PausesWithin(20s), AllOf(SizeIs(Ge(4)), Each(Ge(500ms))));
  Arrive(kSteady, {.retry = RetryPolicy::Fixed(20, kOwnPause)});
  EXPECT_THAT(PausesWithin(1s), KeepTheirPace());
}

TEST_F(BusyStore, AClaimToTheCoordinatorKeepsItsPace) {
  refusals_.what = rendezvous::kCoordinatorKey;
  Join(kSteady, {});
  EXPECT_THAT(PausesWithin(2s), KeepTheirPace());
}

TEST_F(BusyStore, TheCoordinatorKeepsItsPace) {
  refusals_.what = rendezvous::kStateKey;
  Join(kSteady, {});
  EXPECT_THAT(PausesWithin(1s), KeepTheirPace());
}

TEST_F(BusyStore, ABarriersResultKeepsItsPace) {
  refusals_.what = "/out";
  const std::string data = rendezvous::DataPrefix(rendezvous::State().generation);
  for (int rank = 0; rank < kNodes; ++rank) {
    ASSERT_TRUE(direct_.Put(absl::StrCat(data, "g/b/0/in/", rank), "").ok());
  }
  Arrive(kSteady, {});
  EXPECT_THAT(PausesWithin(1s), KeepTheirPace());
}

}  // namespace
}  // namespace muster::test
