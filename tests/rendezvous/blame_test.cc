// Which node is at fault, and what that costs it and the job.
#include <csignal>

#include "job_fixture.h"
#include "muster/testing/simulated_store.h"

namespace muster::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Cause = RestartCause::Kind;
using Failure = WorkerFailure::Kind;

// Its clock moves only when the test says so.
class Blame : public ::testing::Test, protected JobFixture {
 protected:
  Store Connect() override { return sim_.Connect(); }
  void TearDown() override { Disconnect(); }

  void Form(const std::string& spare = "") {
    SetSize(3);
    Sync({"a", "b", "c"});
    if (spare.empty()) return;
    Add(spare).Start({.call = {.timeout = kForever}});
    AwaitWaiting({spare});
  }
  void Report(const std::string& name, WorkerFailure failure = {.exit_code = 1}) {
    failure.rank = node(name).round.rank;
    const absl::Status told = node(name).master.ReportFailure(node(name).round, failure);
    EXPECT_TRUE(told.ok() || IsRoundOver(told)) << told;
  }
  // Long enough for the failure not to count as a quick one.
  void Crash(const std::string& name) {
    sim_.Advance(11s);
    Report(name);
  }
  void Start(const Names& names) {
    for (const std::string& name : names) node(name).Start({.call = {.timeout = kForever}});
  }
  // Expects all members and the status to agree.
  RestartCause CauseFor(const Names& names) {
    RestartCause cause = Status().cause.value();
    for (const std::string& name : names) {
      EXPECT_EQ(node(name).round.cause.value().message, cause.message);
    }
    return cause;
  }

  SimulatedStore sim_;
  const Names all_ = {"a", "b", "c"};
};

MATCHER_P2(Is, kind, node, "") {
  *result_listener << arg.message;
  return arg.kind == kind && arg.node == node;
}

TEST_F(Blame, TheFirstToReportIsNotTheCause) {
  Form();
  Report("a", {.exit_code = 1, .secondary = true});
  Report("c", {.exit_code = 7, .detail = "CUDA error"});
  Report("b", {.exit_code = 1, .secondary = true});
  Sync(all_);
  EXPECT_THAT(CauseFor(all_), Is(Cause::kExit, "c"));
  EXPECT_EQ(Status().cause->rank, 2);
  EXPECT_EQ(Status().first_failure.value().detail, "CUDA error");
  EXPECT_EQ(Status().restarts, 1);
  EXPECT_EQ(GetPastRounds(store(), "job").value().at(0).failure.value().exit_code, 7);
}

TEST_F(Blame, AStoppedWorkerGoesBeforeOneThatGaveUpOnIt) {
  Form();
  Report("a");
  Report("b", {.kind = Failure::kStopped});
  Sync(all_);
  EXPECT_THAT(CauseFor(all_), Is(Cause::kHang, "b"));
}

TEST_F(Blame, ADeadNodeGoesBeforeThePeersThatItBroke) {
  Form("spare");
  Report("b");
  Kill("c");
  Start({"a", "b"});
  EXPECT_THAT(Await({"a", "b", "spare"}), ElementsAre("a", "b", "spare"));
  EXPECT_THAT(CauseFor({"a", "b", "spare"}), Is(Cause::kNodeLost, "c"));
  EXPECT_EQ(Status().restarts, 0);
}

TEST_F(Blame, WithOnlyVictimsItIsUnknown) {
  Form();
  for (const char* name : {"a", "b"}) Report(name, {.exit_code = 1, .secondary = true});
  Sync(all_);
  EXPECT_THAT(CauseFor(all_), Is(Cause::kUnknown, ""));
}

TEST_F(Blame, ANodeThatFailsTwiceRunningIsQuarantinedAndItsRestartsAreGivenBack) {
  Form("spare");
  Crash("b");
  Sync(all_);
  EXPECT_EQ(Status().restarts, 1);
  Crash("b");
  Start(all_);
  EXPECT_THAT(Await({"a", "spare", "c"}), ElementsAre("a", "spare", "c"));
  EXPECT_EQ(Status().restarts, 0);
  EXPECT_THAT(Status().quarantined, ElementsAre("b"));
  EXPECT_THAT(Status().waiting, IsEmpty());

  ASSERT_THAT(AdmitNode(store(), "job", "b"), IsOk());
  EXPECT_THAT(Status().quarantined, IsEmpty());
  Kill("a");
  Start({"spare", "c"});
  EXPECT_THAT(Await({"b", "spare", "c"}), ElementsAre("b", "spare", "c"));
}

TEST_F(Blame, ANodeThatTheJobNeedsIsNotQuarantined) {
  Form();
  for (int i = 0; i < 2; ++i) Crash("b"), Sync(all_);
  EXPECT_EQ(Status().restarts, 2);
  EXPECT_THAT(Status().quarantined, IsEmpty());
}

TEST_F(Blame, AFaultOnEveryNodeQuarantinesNone) {
  Form("spare");
  for (int i = 0; i < 2; ++i) Crash("b"), Report("a"), Sync(all_);
  EXPECT_EQ(Status().restarts, 2);
  EXPECT_THAT(Status().quarantined, IsEmpty());
}

TEST_F(Blame, AFaultThatFollowsTheRankFailsTheJob) {
  Form("spare");
  Crash("b"), Sync(all_);
  Crash("b"), Start(all_), Await({"a", "spare", "c"});
  Add("another").Start({.call = {.timeout = kForever}});
  Crash("spare"), Sync({"a", "spare", "c"});
  Crash("spare"), Start({"a", "spare", "c"});
  EXPECT_THAT(node("another").Result(), FailsAs(IsJobEnded, "so the script is at fault"));
  EXPECT_THAT(Status().quarantined, IsEmpty());
}

TEST_F(Blame, AnotherFaultOnThatRankIsTheNewNodes) {
  Form("spare");
  Crash("b"), Sync(all_);
  Crash("b"), Start(all_), Await({"a", "spare", "c"});
  for (int i = 0; i < 2; ++i) {
    sim_.Advance(11s);
    Report("spare", {.exit_code = 9}), Sync({"a", "spare", "c"});
  }
  EXPECT_EQ(Status().restarts, 2);
}

TEST_F(Blame, AnUnfitNodeTakesNoRankAndCannotBeAdmitted) {
  Form("spare");
  Report("b");
  node("b").Start({.unfit = "no GPU"});
  Start({"a", "c"});
  EXPECT_THAT(Await({"a", "spare", "c"}), ElementsAre("a", "spare", "c"));
  EXPECT_THAT(CauseFor({"a"}), Is(Cause::kCheck, "b"));
  EXPECT_EQ(Status().restarts, 0);
  EXPECT_THAT(AdmitNode(store(), "job", "b"), FailsAs(absl::IsFailedPrecondition, "no GPU"));
}

TEST_F(Blame, ADrainNeedsASpareAndWaitsForThoseWhoSave) {
  options_.rejoin_timeout = 5s;
  Form();
  EXPECT_THAT(DrainNode(store(), "job", "b"), FailsAs(absl::IsFailedPrecondition, "spare"));
  EXPECT_THAT(DrainNode(store(), "job", "x"), FailsAs(absl::IsNotFound, "no node"));
  Add("spare").Start({.call = {.timeout = kForever}});
  AwaitWaiting({"spare"});
  ASSERT_THAT(DrainNode(store(), "job", "b"), IsOk());
  for (const std::string& name : all_) EXPECT_EQ(node(name).NextChange().signal, SIGTERM);
  ASSERT_THAT(node("b").master.GiveNotice(node("b").round, SIGTERM), IsOk());
  Start({"a", "c"});
  AwaitWaiting({"a", "c", "spare"});
  sim_.Advance(2min);
  EXPECT_EQ(Status().state, JobState::kPending);
  Start({"b"});
  EXPECT_THAT(Await({"a", "spare", "c"}), ElementsAre("a", "spare", "c"));
  EXPECT_THAT(CauseFor({"a"}), Is(Cause::kDrain, "b"));
  EXPECT_THAT(Status().drained, ElementsAre("b"));
  EXPECT_EQ(Status().restarts, 0);
}

TEST_F(Blame, AHealthyStretchRefillsTheBudget) {
  options_.max_restarts = 1;
  options_.restart_window = 5min;
  Form();
  Crash("a"), Sync(all_);
  sim_.Advance(5min);
  Crash("b"), Sync(all_);
  EXPECT_EQ(Status().restarts, 1);
  Crash("c"), Start(all_);
  EXPECT_THAT(node("a").Result(), FailsAs(IsJobEnded, "no restart left"));
}

TEST_F(Blame, QuickFailuresBackOff) {
  Form();
  Report("a"), Sync(all_);
  for (const Duration pause : {1s, 2s}) {
    Report(pause == 1s ? "b" : "c"), Start(all_);
    AwaitWaiting(all_);
    sim_.Advance(pause - 100ms);
    EXPECT_EQ(Status().state, JobState::kPending);
    sim_.Advance(200ms);
    Await(all_);
  }
}

TEST_F(Blame, AFatalFailureEndsTheJobWithRestartsLeft) {
  Form();
  Report("a");
  Report("b", {.exit_code = 3, .fatal = true});
  Start(all_);
  EXPECT_THAT(node("a").Result(), FailsAs(IsJobEnded, "fatal"));
  EXPECT_EQ(Status().first_failure.value().exit_code, 3);
}

TEST_F(Blame, StacksAreGroupedWithTheOddOneFirst) {
  Form();
  Report("b", {.kind = Failure::kIdle});
  for (const std::string& name : all_) {
    const Round& round = node(name).round;
    const StackGroup stack{{round.rank}, name == "b" ? "sleep" : "barrier"};
    ASSERT_THAT(node(name).master.SaveStacks(round, {stack}), IsOk());
  }
  Sync(all_);
  const std::vector<StackGroup> stacks = GetStacks(store(), "job", CauseFor(all_)).value();
  ASSERT_EQ(stacks.size(), 2);
  EXPECT_THAT(ToString(stacks[0]), HasSubstr("sleep"));
  EXPECT_THAT(stacks[1].ranks, ElementsAre(0, 2));
}

TEST_F(Blame, AStallCostsOneWriteHoweverManyWaitAndHealthCostsNone) {
  Form();
  const Revision before = store().CurrentRevision().value();
  const auto say = [&](const std::vector<WorkerActivity>& activity) {
    for (const std::string& name : all_) node(name).master.SetActivity(node(name).round, activity);
    sim_.Advance(1min);
    return store().CurrentRevision().value() - before;
  };
  EXPECT_EQ(say({}), 0);
  EXPECT_EQ(say({{.detail = "barrier"}}), 1);
  EXPECT_EQ(say({{.detail = "barrier"}}), 1);
  EXPECT_EQ(Status().activity.at(0).detail, "barrier");
  EXPECT_EQ(say({}), 2);
  EXPECT_THAT(Status().activity, IsEmpty());
}

TEST_F(Blame, TimeIsChargedToTheCauseFromWhenTheWorkersStalled) {
  Form();
  sim_.Advance(100s);
  for (const std::string& name : all_) {
    ASSERT_THAT(node(name).master.RecordPause(node(name).round, 5s), IsOk());
  }
  Report("b", {.kind = Failure::kIdle, .stalled = 20s});
  sim_.Advance(5s);
  Sync(all_);
  const TimeAccount time = Status().time;
  EXPECT_THAT(time.lost_by_cause, ElementsAre(std::pair("hang", Duration(25s))));
  EXPECT_THAT(time.lost_by_node, ElementsAre(std::pair("b", Duration(25s))));
  EXPECT_EQ(time.paused, 5s);
  EXPECT_NEAR(time.uptime_share(), 75.0 / 105, 0.01);
}

TEST_F(Blame, TheHistoryIsBounded) {
  SetSize(1);
  for (int round = 0; round < 50; ++round) {
    Sync({"a"});
    ASSERT_THAT(node("a").master.SaveStacks(node("a").round, {{{0}, "here"}}), IsOk());
  }
  EXPECT_EQ(GetPastRounds(store(), "job").value().size(), 32);
  EXPECT_LE(Keys("x/stacks/").size(), 9);
}

}  // namespace
}  // namespace muster::test
