// The retry loop on a manual clock, over a back end whose answers are scripted.
#include "store/retry.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <mutex>
#include <set>

#include "base/status.h"
#include "etcd/classify.h"
#include "muster/log.h"
#include "store/connection.h"
#include "support/eventually.h"

namespace muster::core {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Failure Down(const char* endpoint = "a:1") {
  return {.status = absl::UnavailableError("connection refused"),
          .retry = Failure::Retry::kAfterPause,
          .endpoint = endpoint};
}

// etcd declares this error as ResourceExhausted, but sends it as Unknown.
Failure Busy(absl::StatusCode code = absl::StatusCode::kUnknown) {
  return etcd::ToFailure(absl::Status(code, "etcdserver: too many requests"));
}

// Reads fail as `script` says and then succeed, unless `always` or `silent` is set.
class ScriptedBackend final : public Backend {
 public:
  void Start(Connection& started) override { connection = &started; }

  Pending Read(const ReadRequest& /*request*/, const Attempt& attempt, Reply<Page> reply) override {
    Loop& loop = connection->loop();
    if (times.empty()) first = loop.Now();
    times.push_back(Elapsed(first, loop.Now()));
    Outcome<Page> outcome = Page{.list = {.revision = 7}};
    if (always || silent) outcome = Down();
    if (!script.empty()) {
      outcome = script.front();
      script.pop_front();
    }
    return loop.After(silent ? attempt.timeout : 0ms,
                      [outcome, reply = std::move(reply)]() mutable { std::move(reply)(outcome); });
  }

  ConnectionState state() const override { return {.phase = phase}; }

  std::unique_ptr<Write> NewWrite(Txn, Delivery) override { return nullptr; }
  Pending Grant(Lease, const Attempt&, Reply<Lease>) override { return {}; }
  Pending Refresh(LeaseId, const Attempt&, Reply<Lease>) override { return {}; }
  Pending Revoke(LeaseId, const Attempt&, Reply<Nothing>) override { return {}; }
  Pending TimeToLive(LeaseId, bool, const Attempt&, Reply<LeaseInfo>) override { return {}; }
  Pending Watch(const KeyRange&, std::optional<Revision>, const Attempt&, WatchSink&) override {
    return {};
  }

  Connection* connection = nullptr;
  std::deque<Failure> script;
  bool always = false;
  bool silent = false;
  ConnectionState::Phase phase = ConnectionState::Phase::kDisconnected;
  TimePoint first;
  std::vector<Duration> times;  // Of the attempts.
};

class Retry : public ::testing::Test {
 protected:
  ~Retry() override {
    loop_->Run([this] { call_.Cancel(); });
  }

  void Get(const RetryPolicy& policy, const CallOptions& call = {}, int crowd = 1) {
    loop_->Run([&] {
      call_ = Client(*connection_, {}, policy)
                  .Persistent({}, crowd)
                  .WithPrefix("")
                  .WithRetry(policy)
                  .Get("key", call, [this](const absl::StatusOr<GetResult>& result) {
                    ASSERT_FALSE(status_.has_value());
                    status_ = result.status();
                  });
    });
  }

  // The call must end exactly `after` from now.
  absl::Status EndsAfter(Duration after) {
    if (after > 0ms) {
      loop_->Advance(after - 1ms);
      EXPECT_FALSE(status_.has_value()) << *status_;
    }
    loop_->Advance(std::min(after, 1ms));
    return status_.value_or(absl::InternalError("it has not ended"));
  }

  std::shared_ptr<Loop> loop_ = Loop::CreateManual(1);
  ScriptedBackend* backend_ = new ScriptedBackend();
  std::shared_ptr<Connection> connection_ =
      Connection::Create(loop_, std::unique_ptr<Backend>(backend_));
  std::optional<absl::Status> status_;
  Pending call_;
};

TEST_F(Retry, PausesGrowUpToTheMaximum) {
  backend_->script.assign(5, Down());
  Get({.initial_backoff = 100ms, .max_backoff = 1s, .multiplier = 3, .jitter = 0});
  EXPECT_EQ(EndsAfter(3300ms), absl::OkStatus());
  EXPECT_THAT(backend_->times, ElementsAre(0ms, 100ms, 400ms, 1300ms, 2300ms, 3300ms));
}

TEST_F(Retry, ACrowdGivesABusyStoreMoreRest) {
  backend_->script.assign(6, Busy());
  Get({.total_timeout = kForever}, {}, 10'000);
  loop_->Advance(1min);
  const std::vector<Duration> longest = {1s, 2s, 4s, 8s, 10s, 10s};
  ASSERT_EQ(backend_->times.size(), longest.size() + 1);
  for (std::size_t i = 0; i < longest.size(); ++i) {
    EXPECT_GE(backend_->times[i + 1] - backend_->times[i], longest[i] / 2);
    EXPECT_LE(backend_->times[i + 1] - backend_->times[i], longest[i]);
  }
}

TEST_F(Retry, ABusyStoreIsKnownByItsMessageUnderEitherCode) {
  EXPECT_TRUE(Busy(absl::StatusCode::kUnknown).busy);
  EXPECT_TRUE(Busy(absl::StatusCode::kResourceExhausted).busy);
}

TEST_F(Retry, AFewClientsKeepTheirPaceWithABusyStore) {
  backend_->script.assign(3, Busy());
  Get({.jitter = 0}, {}, 500);
  EXPECT_EQ(EndsAfter(50ms + 100ms + 200ms), absl::OkStatus());
}

TEST_F(Retry, ACrowdKeepsItsPaceWithAStoreThatIsDown) {
  backend_->script.assign(3, Down());
  Get({.jitter = 0}, {}, 10'000);
  EXPECT_EQ(EndsAfter(50ms + 100ms + 200ms), absl::OkStatus());
}

TEST_F(Retry, OnlyBusyAnswersLengthenACrowdsPauses) {
  const Failure starting = etcd::ToFailure(absl::UnavailableError("etcdserver: not capable"));
  backend_->script = {Down(), Down(), starting, Busy()};
  Get({.jitter = 0}, {}, 10'000);
  loop_->Advance(1min);
  ASSERT_EQ(backend_->times.size(), 5U);
  EXPECT_EQ(backend_->times[3], 50ms + 100ms + 200ms);
  EXPECT_LE(backend_->times[4] - backend_->times[3], 1s);
}

TEST_F(Retry, ACrowdKeepsItsPaceIfAttemptsAreCounted) {
  backend_->script.assign(3, Busy());
  Get(RetryPolicy::Fixed(4, 10ms), {}, 10'000);
  EXPECT_EQ(EndsAfter(30ms), absl::OkStatus());
}

TEST_F(Retry, ACrowdLeavesTimeToTryAgainBeforeTheDeadline) {
  backend_->script.assign(2, Busy());
  Get({.jitter = 0}, {.timeout = 1s}, 30'000);
  EXPECT_EQ(EndsAfter(500ms + 250ms), absl::OkStatus());
}

TEST_F(Retry, JitterShortensEachPauseByUpToItsShare) {
  backend_->always = true;
  Get({.initial_backoff = 1s, .max_backoff = 1s, .jitter = 0.25});
  loop_->Advance(50s);
  std::set<Duration> pauses;
  for (std::size_t i = 1; i < backend_->times.size(); ++i) {
    pauses.insert(backend_->times[i] - backend_->times[i - 1]);
  }
  ASSERT_GT(pauses.size(), 30);
  EXPECT_GE(*pauses.begin(), 750ms);
  EXPECT_LE(*pauses.rbegin(), 1s);
}

TEST_F(Retry, TwentyTriesOneSecondApart) {
  backend_->always = true;
  backend_->script = {Down("a:1"), Down("b:2, c:3")};
  Get(RetryPolicy::Fixed(20, 1s));
  const absl::Status status = EndsAfter(19s);
  EXPECT_EQ(backend_->times.size(), 20);
  EXPECT_TRUE(absl::IsUnavailable(status) && IsUnreachable(status) && !IsOutcomeUnknown(status));
  EXPECT_EQ(status.message(),
            "Get \"key\": out of attempts: connection refused "
            "(20 attempts in 19s, tried a:1, b:2, c:3)");
}

TEST_F(Retry, AFixedPolicyIsNotCutShortByTheDefaultTimeout) {
  backend_->always = true;
  Get(RetryPolicy::Fixed(100, 1s));
  EXPECT_THAT(MessageOf(EndsAfter(99s)), HasSubstr("100 attempts"));
}

TEST_F(Retry, TheTotalTimeoutEndsAPause) {
  backend_->always = true;
  Get({.initial_backoff = 4s, .max_backoff = 4s, .jitter = 0, .total_timeout = 10s});
  const absl::Status status = EndsAfter(10s);
  EXPECT_TRUE(absl::IsDeadlineExceeded(status) && IsUnreachable(status));
  EXPECT_THAT(MessageOf(status), AllOf(HasSubstr("3 attempts in 10s"), HasSubstr("refused")));
}

TEST_F(Retry, EachAttemptGetsItsTimeoutAndTheCallsTimeoutEndsOne) {
  backend_->silent = true;
  Get({.initial_backoff = 10ms, .multiplier = 1, .jitter = 0, .attempt_timeout = 2s},
      {.timeout = 5s});
  EXPECT_TRUE(absl::IsDeadlineExceeded(EndsAfter(5s)));
  EXPECT_THAT(backend_->times, ElementsAre(0ms, 2010ms, 4020ms));
}

TEST_F(Retry, ACallsPolicyReplacesTheClients) {
  backend_->always = true;
  Get({}, {.retry = RetryPolicy::Fixed(2, 7s)});
  EXPECT_TRUE(absl::IsUnavailable(EndsAfter(7s)));
}

TEST_F(Retry, APermanentErrorIsNotRetried) {
  backend_->script = {Down(), {.status = absl::PermissionDeniedError("no")}};
  Get(RetryPolicy::Fixed(20, 1s));
  const absl::Status status = EndsAfter(1s);
  EXPECT_TRUE(absl::IsPermissionDenied(status) && !IsUnreachable(status));
  EXPECT_EQ(backend_->times.size(), 2);
}

TEST_F(Retry, AStopEndsAPause) {
  std::stop_source source;
  backend_->always = true;
  Get(RetryPolicy::Fixed(20, 1h), {.stop = source.get_token()});
  source.request_stop();
  EXPECT_TRUE(absl::IsCancelled(EndsAfter(0ms)));
  EXPECT_EQ(backend_->times.size(), 1);
}

TEST_F(Retry, AStopEndsAnAttempt) {
  std::stop_source source;
  backend_->silent = true;
  Get({}, {.stop = source.get_token()});
  source.request_stop();
  EXPECT_TRUE(absl::IsCancelled(EndsAfter(0ms)));
}

TEST_F(Retry, NothingIsSentAfterAStop) {
  std::stop_source source;
  source.request_stop();
  Get({}, {.stop = source.get_token()});
  EXPECT_TRUE(absl::IsCancelled(EndsAfter(0ms)));
  EXPECT_TRUE(backend_->times.empty());
}

TEST_F(Retry, ARecoveredConnectionEndsThePause) {
  backend_->script = {Down()};
  Get({.initial_backoff = 30s, .max_backoff = 30s});
  loop_->Advance(1s);
  loop_->Run([this] {
    backend_->phase = ConnectionState::Phase::kConnected;
    connection_->StateChanged();
  });
  EXPECT_EQ(EndsAfter(0ms), absl::OkStatus());
}

TEST_F(Retry, BackgroundWorkNeverSpins) {
  backend_->always = true;
  Get(Client(*connection_, {}, RetryPolicy::Fixed(1, 0s)).Persistent().policy());
  loop_->Advance(1s);
  EXPECT_EQ(backend_->times.size(), 21);
}

TEST_F(Retry, BackgroundWorkHasAtLeastTheDefaultTimeForAnAttempt) {
  const auto time_for = [this](Duration asked) {
    return Client(*connection_, {}, {.attempt_timeout = asked})
        .Persistent()
        .policy()
        .attempt_timeout;
  };
  EXPECT_EQ(time_for(50ms), RetryPolicy().attempt_timeout);
  EXPECT_EQ(time_for(1min), 1min);
  EXPECT_EQ(time_for(0s), 0s);  // Still to be refused.
}

TEST_F(Retry, BadPoliciesAreRefused) {
  for (const RetryPolicy& policy :
       {RetryPolicy::Fixed(0, 1s), RetryPolicy::Fixed(3, -1s), RetryPolicy{.multiplier = 0.5},
        RetryPolicy{.jitter = 2}, RetryPolicy{.attempt_timeout = 0s},
        RetryPolicy{.total_timeout = 0s}}) {
    status_.reset();
    Get(policy);
    EXPECT_TRUE(absl::IsInvalidArgument(EndsAfter(0ms)));
  }
  EXPECT_TRUE(backend_->times.empty());
}

TEST_F(Retry, TheLongestTimeoutsDoNotOverflow) {
  backend_->script.assign(2, Down());
  Get({.max_backoff = kForever, .multiplier = 1e300, .attempt_timeout = kForever},
      {.timeout = kForever - 1ms});
  loop_->Advance(24h);
  EXPECT_FALSE(status_.has_value());
  EXPECT_EQ(backend_->times.size(), 2);
}

TEST_F(Retry, ThousandsOfRetriesMakeAFewLogLinesInTheApplicationsSink) {
  std::vector<std::string> lines;
  SetLogSink([&](LogLevel level, std::string_view line) {
    EXPECT_EQ(level, LogLevel::kWarning);
    lines.emplace_back(line);
  });
  backend_->always = true;
  Get(RetryPolicy::Fixed(6'000, 10ms));
  loop_->Advance(60s);
  SetLogSink(nullptr);
  ASSERT_EQ(lines.size(), 6);
  EXPECT_THAT(lines[0], AllOf(HasSubstr("Get \"key\""), HasSubstr("retrying in 10ms")));
  EXPECT_THAT(lines[1], HasSubstr("99 more not shown"));
}

TEST_F(Retry, ABlockedSinkDelaysNoCall) {
  std::mutex blocker;
  std::unique_lock blocking(blocker);
  SetLogSink([&](LogLevel, std::string_view) { const std::lock_guard wait(blocker); });
  backend_->script.assign(3, Down());
  Get(RetryPolicy::Fixed(4, 10s));
  EXPECT_EQ(EndsAfter(30s), absl::OkStatus());
  blocking.unlock();
  SetLogSink(nullptr);
}

// A loop thread that cannot run, as just after the whole process was paused.
class StuckPoller final : public Loop::Poller {
 public:
  void Wait(TimePoint /*until*/) override { stuck.wait(true); }
  void Dispatch() override {}
  void Wake() override {}

  std::atomic<bool> stuck{true};
};

TEST(Loop, ACallerSeesTheTimersThatAreOverdue) {
  auto* poller = new StuckPoller();
  const auto loop = Loop::Create(std::unique_ptr<Loop::Poller>(poller));
  bool fired = false;
  Pending timer;
  TimePoint due;
  loop->Run([&] { timer = loop->At(due = loop->Now() + 50ms, [&] { fired = true; }); });
  EXPECT_TRUE(test::Eventually([&] { return loop->Now() > due; }));
  loop->Run([&] {
    EXPECT_TRUE(fired);
    timer.Cancel();
  });
  poller->stuck = false;
  poller->stuck.notify_all();
}

}  // namespace
}  // namespace muster::core
