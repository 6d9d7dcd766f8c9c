// From one round to the next.
#include "job_fixture.h"

namespace muster::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

MUSTER_JOB_SUITE(Elastic);

TEST_P(Elastic, ClosesAtTheMaximumWithoutALastCall) {
  SetSize(1, 3);
  EXPECT_THAT(Sync({"a", "b", "c"}), ElementsAre("a", "b", "c"));
}

TEST_P(Elastic, ASpareTakesTheDeadNodesRank) {
  SetSize(3);
  Sync({"n1", "n2", "n3"});
  Add("a-spare").Start();
  AwaitWaiting({"a-spare"});
  Kill("n2");
  for (const char* name : {"n1", "n3"}) {
    const Change change = node(name).NextChange();
    EXPECT_EQ(change.reason, Reason::kPeerLost);
    EXPECT_EQ(change.peer, "n2");
    node(name).Start();
  }
  EXPECT_THAT(Await({"n1", "n3", "a-spare"}), ElementsAre("n1", "a-spare", "n3"));
  EXPECT_THAT(Sync({"n1", "n3", "a-spare"}), ElementsAre("n1", "a-spare", "n3"));
  EXPECT_EQ(node("n1").round.restarts, 0);
}

TEST_P(Elastic, SurvivesTheDeathOfEachCoordinator) {
  SetSize(1, 4);
  Names names = Sync({"a", "b", "c", "d"});
  while (names.size() > 1) {
    const LeaseId lease = store().Get(kJobPrefix + "state-chair").value().kv.value().lease;
    const std::string coordinator = *std::find_if(
        names.begin(), names.end(), [&](const auto& name) { return LeaseOf(name) == lease; });
    Kill(coordinator);
    std::erase(names, coordinator);
    for (const std::string& name : names) EXPECT_EQ(node(name).NextChange().peer, coordinator);
    EXPECT_EQ(Sync(names).size(), names.size());
  }
}

TEST_P(Elastic, NewcomersThatFillTheJobCauseOneGeneration) {
  SetSize(2, 4);
  Sync({"m", "n", "x", "y"});
  Kill("x");
  Kill("y");
  Sync({"m", "n"});
  Add("a").Start();
  AwaitWaiting({"a"});
  EXPECT_EQ(Status().state, JobState::kRunning);
  Add("b").Start();
  const Change change = node("m").NextChange();
  EXPECT_EQ(change.reason, Reason::kPeerWaiting);
  EXPECT_EQ(change.message, "making room for a, b");
  node("m").Start();
  node("n").Start();
  EXPECT_THAT(Await({"m", "n", "a", "b"}), ElementsAre("m", "n", "a", "b"));
  EXPECT_EQ(node("a").round.generation, 3);
}

TEST_P(Elastic, AChangeComesByWaitOrCallbackAndNeverSlips) {
  SetSize(2);
  Sync({"a", "b"});
  const Round first = node("a").round;
  std::promise<Change> pushed;
  const Subscription subscription = node("a").master.SubscribeToChange(
      first, [&](absl::StatusOr<Change> change) { pushed.set_value(change.value()); });
  ASSERT_THAT(node("b").master.Leave(), IsOk());
  const Change change = pushed.get_future().get();
  EXPECT_EQ(change.reason, Reason::kPeerLeft);
  EXPECT_EQ(change.peer, "b");

  Sync({"a", "b"});
  EXPECT_EQ(node("a").master.WaitForChange(first, {.timeout = 0s}).value().message, "b left");
  ASSERT_THAT(node("b").master.RequestRestart(node("b").round, "new data"), IsOk());
  EXPECT_EQ(node("a").NextChange().message, "b asked for a restart: \"new data\"");
  for (int i = 0; i < 10; ++i) Sync({"a", "b"});
  EXPECT_THAT(node("a").master.WaitForChange(first, {.timeout = 0s}), IsOk());
}

TEST_P(Elastic, ANodeThatLosesItsLeaseIsToldAndCanJoinAgain) {
  SetSize(2);
  options_.heartbeat_ttl = 6s;
  Sync({"a", "b"});
  ASSERT_THAT(store().RevokeLease(LeaseOf("b")), IsOk());
  EXPECT_EQ(node("b").NextChange().reason, Reason::kLeaseLost);
  EXPECT_EQ(node("a").NextChange().reason, Reason::kPeerLost);
  EXPECT_THAT(Sync({"a", "b"}), ElementsAre("a", "b"));
}

TEST_P(Elastic, AMemberOfAnOldGenerationIsFencedAndCanJoinAgain) {
  SetSize(2);
  Sync({"a", "b"});
  const Round old = node("a").round;
  Sync({"a", "b"});
  Master& stale = node("a").master;
  const auto fenced = FailsAs(IsRoundOver, "generation 1 is over");
  EXPECT_THAT(stale.SetStatus(old, JobState::kFailed), fenced);
  EXPECT_THAT(stale.SetStatus(old, JobState::kRunning, "x"), fenced);
  EXPECT_THAT(stale.Set(old, "key", "x"), fenced);
  EXPECT_THAT(stale.RequestRestart(old), fenced);
  EXPECT_THAT(stale.ReportFailure(old, {}), fenced);
  EXPECT_EQ(Status().state, JobState::kRunning);
  EXPECT_EQ(Status().generation, 2);
  EXPECT_THAT(stale.Set(node("a").round, "key", "x"), IsOk());
}

TEST_P(Elastic, ARestartedNodeReplacesItsOldSelfWithoutWaitingForTheLease) {
  SetSize(2);
  Sync({"a", "b"});
  // One of them is the coordinator.
  for (const auto& [restarted, other] : {std::pair("a", "b"), std::pair("b", "a")}) {
    Add(restarted).Start();
    const Change change = node(other).NextChange();
    EXPECT_EQ(change.reason, Reason::kPeerReplaced);
    EXPECT_EQ(change.peer, restarted);
    node(other).Start();
    EXPECT_THAT(Await({"a", "b"}), ElementsAre("a", "b"));
  }
}

TEST_P(Elastic, AnOldSelfThatStillLivesGetsAFinalError) {
  SetSize(2);
  Sync({"a", "b"});
  for (const auto& [name, other] : {std::pair("a", "b"), std::pair("b", "a")}) {
    const std::unique_ptr<TestNode> older = std::move(nodes_[name]);
    Add(name).Start();
    EXPECT_EQ(older->NextChange().reason, Reason::kSuperseded);
    EXPECT_THAT(older->Start().Result(), FailsAs(IsSuperseded, "a newer node has taken the name"));
    EXPECT_THAT(older->master.Leave(), IsOk());
    node(other).Start();
    Await({"a", "b"});
  }
  EXPECT_EQ(Status().generation, 3);
}

TEST_P(Elastic, AnOldSelfThatIsStillWaitingGetsItToo) {
  SetSize(3);
  options_.heartbeat_ttl = 6s;
  Add("first").Start();
  AwaitWaiting({"first"});
  Add("x").Start();
  AwaitWaiting({"first", "x"});
  const std::unique_ptr<TestNode> older = std::move(nodes_["x"]);
  Add("x").Start({.value = "newer"});
  EXPECT_THAT(older->Result(), FailsAs(IsSuperseded, "x"));
  Add("y").Start();
  Await({"first", "x", "y"});
  EXPECT_EQ(node("y").round.peers[1].value, "newer");
}

TEST_P(Elastic, OneBudgetForTheWholeJob) {
  SetSize(3);
  options_.max_restarts = 2;
  const Names names = Sync({"a", "b", "c"});
  for (int failure = 0; failure < 3; ++failure) {
    TestNode& first = node(names[failure]);
    ASSERT_THAT(first.master.ReportFailure(
                    first.round, {.rank = 5, .exit_code = 7 + failure, .stderr_tail = "boom"}),
                IsOk());
    for (const std::string& name : names) {
      TestNode& other = node(name);
      if (&other != &first) {
        EXPECT_THAT(other.master.ReportFailure(other.round, {.signal = 6}),
                    FailsAs(IsRoundOver, "worker 5 on " + names[failure]));
      }
      EXPECT_EQ(other.NextChange().reason, Reason::kWorkerFailed);
      EXPECT_EQ(other.round.restarts, failure);
    }
    if (failure < 2) Sync(names);
  }
  for (const std::string& name : names) node(name).Start();
  for (const std::string& name : names) {
    EXPECT_THAT(node(name).Result(), FailsAs(IsJobEnded, "no restart left of 2"));
    const JobStatus status = node(name).master.GetStatus().value();
    EXPECT_EQ(status.state, JobState::kFailed);
    EXPECT_EQ(status.restarts, 2);
    EXPECT_EQ(ToString(status.first_failure.value()), "worker 5 on a exited with code 7");
    EXPECT_EQ(status.first_failure->stderr_tail, "boom");
    EXPECT_EQ(ToString(status.last_failure.value()), "worker 5 on c exited with code 9");
  }
}

TEST_P(Elastic, AFailureThatALostNodeCausedIsFree) {
  SetSize(1, 2);
  options_.max_restarts = 0;
  Sync({"a", "b"});
  ASSERT_THAT(node("a").master.ReportFailure(node("a").round, {.exit_code = 1}), IsOk());
  node("a").Start();
  AwaitWaiting({"a"});
  Kill("b");
  EXPECT_EQ(node("a").Await().restarts, 0);
  EXPECT_FALSE(Status().first_failure);
  EXPECT_THAT(Status().events.back().message, HasSubstr("no restart is spent"));
}

TEST_P(Elastic, TheEndReleasesSparesAndANewcomerOpensANewRun) {
  SetSize(1);
  Sync({"a"});
  ASSERT_THAT(node("a").master.ReportFailure(node("a").round, {.exit_code = 1}), IsOk());
  Sync({"a"});
  Add("spare").Start();
  AwaitWaiting({"spare"});
  for (int again = 0; again < 2; ++again) {
    ASSERT_THAT(node("a").master.SetStatus(node("a").round, JobState::kCompleted, "done"), IsOk());
  }
  EXPECT_EQ(node("a").NextChange().job_state, JobState::kCompleted);
  EXPECT_THAT(node("spare").Result(), FailsAs(IsJobEnded, "the job completed"));
  EXPECT_THAT(node("a").Start().Result(), FailsAs(IsJobEnded, "the job completed"));
  EXPECT_EQ(Status().restarts, 1);

  ASSERT_THAT(node("a").master.Leave(), IsOk());
  const Round round = node("a").Start().Await();
  EXPECT_EQ(round.generation, 3);
  EXPECT_EQ(round.restarts, 0);
  EXPECT_FALSE(Status().first_failure);
  EXPECT_FALSE(Status().last_failure);
  EXPECT_THAT(node("spare").Start().Result(), FailsAs(IsJobEnded, ""));
}

TEST_P(Elastic, LeavingIsNotEnding) {
  SetSize(2);
  Sync({"a", "b"});
  Add("c").Start();
  Add("d").Start();
  AwaitWaiting({"c", "d"});
  for (const char* name : {"a", "b"}) ASSERT_THAT(node(name).master.Leave(), IsOk());
  EXPECT_THAT(Await({"c", "d"}), ElementsAre("c", "d"));
}

TEST_P(Elastic, FinishedIsNotLostAndTheJobCompletesWithItsLastNode) {
  SetSize(3);
  Sync({"a", "b", "c"});
  const auto finish = [&](const char* name, Duration limit) {
    return node(name).master.Finish(node(name).round, {.timeout = limit});
  };
  EXPECT_THAT(finish("a", 2s), FailsAs(absl::IsDeadlineExceeded, ""));
  Kill("a");
  auto waiting = InBackground([&] { return finish("b", kPatience); });
  ASSERT_TRUE(Eventually([&] { return Status().peers[1].finished; }));
  EXPECT_EQ(Status().state, JobState::kRunning);
  EXPECT_EQ(finish("c", kPatience).value().job_state, JobState::kCompleted);
  EXPECT_EQ(waiting.get().value().reason, Reason::kJobEnded);
  EXPECT_EQ(Status().generation, 1);
}

TEST_P(Elastic, AForeignKeyDoesNotCountAsAFinishedNode) {
  SetSize(2);
  Sync({"a", "b"});
  ASSERT_THAT(store().Put("/muster/v1/jobs/job/m-done/x", "").status(), IsOk());
  EXPECT_THAT(node("a").master.Finish(node("a").round, {.timeout = 500ms}),
              FailsAs(absl::IsDeadlineExceeded, ""));
  EXPECT_EQ(node("b").master.Finish(node("b").round, kPatient).value().job_state,
            JobState::kCompleted);
}

TEST_P(Elastic, AFinishedNodeJoinsAgainWhenAnotherFails) {
  SetSize(2);
  Sync({"a", "b"});
  auto finish = InBackground([&] { return node("a").master.Finish(node("a").round, kPatient); });
  ASSERT_TRUE(Eventually([&] { return Status().peers[0].finished; }));
  ASSERT_THAT(node("b").master.ReportFailure(node("b").round, {.signal = 9}), IsOk());
  EXPECT_EQ(finish.get().value().reason, Reason::kWorkerFailed);
  Sync({"a", "b"});
  EXPECT_FALSE(Status().peers[0].finished);
}

}  // namespace
}  // namespace muster::test
