// The job's record, and what operators do with it.
#include <atomic>

#include "job_fixture.h"
#include "rendezvous/format/wire.h"

namespace muster::test {
namespace {

using ::testing::ElementsAre;

MUSTER_JOB_SUITE(Record);

Names Timeline(const JobStatus& status) {
  Names lines;
  for (const JobEvent& event : status.events) {
    lines.push_back(std::to_string(event.generation) + " " + event.kind + ": " + event.message);
  }
  return lines;
}

TEST_P(Record, TellsWhatHappened) {
  EXPECT_THAT(GetJobStatus(store(), "job"), FailsAs(absl::IsNotFound, "no job \"job\""));
  SetSize(1, 2);
  Add("a").Start();
  AwaitWaiting({"a"});
  EXPECT_EQ(Status().state, JobState::kPending);
  EXPECT_EQ(Status().generation, 0);
  Add("b").Start();
  Await({"a", "b"});
  TestNode& a = node("a");
  ASSERT_THAT(a.master.SetStatus(a.round, JobState::kRunning, "epoch 3"), IsOk());
  EXPECT_THAT(a.master.SetStatus(a.round, JobState::kPending),
              FailsAs(absl::IsInvalidArgument, "pending"));
  EXPECT_EQ(Status().state, JobState::kRunning);
  EXPECT_EQ(Status().message, "epoch 3");

  ASSERT_THAT(a.master.ReportFailure(a.round, {.rank = 1, .signal = 11}), IsOk());
  Sync({"a", "b"});
  Kill("b");
  a.NextChange();
  Sync({"a"});
  ASSERT_THAT(RestartJob(store(), "job", "new weights"), IsOk());
  EXPECT_EQ(a.NextChange().reason, Reason::kRestartRequested);
  EXPECT_THAT(RestartJob(store(), "job"), FailsAs(absl::IsFailedPrecondition, "is pending"));
  Sync({"a"});
  ASSERT_THAT(StopJob(store(), "job", "enough"), IsOk());
  ASSERT_THAT(StopJob(store(), "job", "twice"), IsOk());
  EXPECT_EQ(a.NextChange().job_state, JobState::kFailed);

  EXPECT_THAT(
      Timeline(Status()),
      ElementsAre("1 opened: run 1 opened", "1 round: 2 nodes",
                  "1 worker_failed: worker 1 on a was ended by signal 11",
                  "2 round: 2 nodes; restart 1 of 3", "2 peer_lost: lost b", "3 round: 1 node",
                  "3 restart: an operator asked for a restart: \"new weights\"", "4 round: 1 node",
                  "4 failed: the job failed: \"stopped by an operator: enough\""));
  EXPECT_EQ(Status().restarts, 1);
  EXPECT_THAT(StopJob(store(), "other"), FailsAs(absl::IsNotFound, "other"));
}

TEST_P(Record, StaysBounded) {
  Sync({"a"});
  TestNode& a = node("a");
  const std::string tail = std::string(100'000, 'x') + "the end";
  ASSERT_THAT(a.master.ReportFailure(a.round, {.exit_code = -3, .stderr_tail = tail}), IsOk());
  for (int i = 0; i < 50; ++i) {
    Sync({"a"});
    ASSERT_THAT(a.master.RequestRestart(a.round, std::string(100'000, 'r')), IsOk());
  }
  const JobStatus status = Status();
  ASSERT_EQ(status.events.size(), 64);
  EXPECT_EQ(status.events.front().generation, 20);
  EXPECT_EQ(status.events.back().generation, 51);
  EXPECT_EQ(status.first_failure.value().stderr_tail, tail.substr(tail.size() - 8192));
  EXPECT_EQ(status.first_failure->exit_code, -3);
  EXPECT_LT(Keys().size(), 110);  // 64 events, 32 past rounds, and a few more.
}

TEST_P(Record, IsKeptForSevenDaysByDefault) {
  Sync({"a"});
  const LeaseId lease = store().Get(kJobPrefix + "state").value().kv.value().lease;
  EXPECT_EQ(store().TimeToLive(lease).value().lease.ttl, 7 * 24h);
}

TEST_P(Record, NothingRemainsAfterItsRetention) {
  options_.heartbeat_ttl = 2s;
  Sync({"a"});
  ASSERT_THAT(StopJob(store(), "job"), IsOk());
  options_.retention = 6s;
  const Round round = Add("a").Start().Await();
  ASSERT_THAT(node("a").master.Set(round, "key", "value"), IsOk());
  ASSERT_EQ(node("a").master.Finish(round, kPatient).value().job_state, JobState::kCompleted);
  nodes_.clear();
  EXPECT_EQ(Status().state, JobState::kCompleted);
  EXPECT_TRUE(Eventually([&] { return Keys().empty(); })) << ::testing::PrintToString(Keys());
  EXPECT_THAT(ListJobs(store()).value(), ElementsAre());
}

TEST_P(Record, ANewerFormatIsRefusedClearly) {
  Sync({"a"});
  std::string state = store().Get(kJobPrefix + "state").value().kv.value().value;
  ++state[2];
  ASSERT_THAT(store().Put("/muster/v1/jobs/flipped/state", state), IsOk());
  EXPECT_THAT(GetJobStatus(store(), "flipped"), FailsAs(absl::IsDataLoss, "checksum"));
  state.resize(state.size() - 4);
  state += rendezvous::Checksum(state);
  ASSERT_THAT(store().Put(kJobPrefix + "state", state), IsOk());
  const auto refused = FailsAs(absl::IsFailedPrecondition, "job/state\" has format version 2");
  EXPECT_EQ(node("a").NextChange().reason, Reason::kStoreError);
  EXPECT_THAT(Add("b").Start().Result(), refused);
  EXPECT_THAT(GetJobStatus(store(), "job"), refused);
  EXPECT_THAT(StopJob(store(), "job"), refused);
}

TEST_P(Record, AForeignRecordIsAnErrorThatNamesItsKey) {
  for (const std::string key : {"state", "state-chair", "state-refusals", "m/a", "m/other", "m/%zz",
                                "roster/0000000000000000001"}) {
    Sync({"a"});
    ASSERT_THAT(node("a").master.Leave(), IsOk());
    ASSERT_THAT(store().Put(kJobPrefix + key, "{\"not\": \"ours\"}"), IsOk());
    EXPECT_THAT(node("a").Start().Result(),
                FailsAs(absl::IsDataLoss, "job/" + key + "\" is damaged"));
    ASSERT_THAT(store().DeletePrefix(kJobPrefix), IsOk());
    nodes_.clear();
  }
}

TEST_P(Record, AStrangersRecordStopsNeitherTheJobNorItsOperator) {
  Sync({"a"});
  ASSERT_THAT(store().Put(kJobPrefix + "m/zz", "mu\x02M of a later release"), IsOk());
  ASSERT_THAT(RestartJob(store(), "job"), IsOk());
  EXPECT_EQ(node("a").NextChange().reason, Reason::kRestartRequested);
  EXPECT_THAT(Sync({"a"}), ElementsAre("a"));
  ASSERT_THAT(StopJob(store(), "job"), IsOk());
  EXPECT_EQ(node("a").NextChange().job_state, JobState::kFailed);
}

TEST_P(Record, ASlowNodeLearnsHowItsOwnRunEnded) {
  options_.rejoin_timeout = 0s;  // Or new runs would wait for the slow nodes to leave.
  options_.max_restarts = 0;
  Sync({"a"});
  TestNode& a = node("a");
  ASSERT_THAT(a.master.ReportFailure(a.round, {.exit_code = 7}), IsOk());
  ASSERT_THAT(a.Start().Result(), FailsAs(IsJobEnded, "failed"));
  Sync({"b"});
  ASSERT_EQ(node("b").master.Finish(node("b").round, kPatient).value().job_state,
            JobState::kCompleted);
  Sync({"c"});
  EXPECT_EQ(Status().state, JobState::kRunning);
  EXPECT_EQ(node("b").master.GetStatus().value().state, JobState::kCompleted);
  const JobStatus status = a.master.GetStatus().value();
  EXPECT_EQ(status.state, JobState::kFailed);
  EXPECT_EQ(status.first_failure.value().exit_code, 7);
  ASSERT_THAT(a.master.Leave(), IsOk());
  EXPECT_EQ(a.master.GetStatus().value().state, JobState::kRunning);

  for (int run = 0; run < 12; ++run) {
    ASSERT_THAT(StopJob(store(), "job"), IsOk());
    Add("c").Start().Await();
  }
  EXPECT_EQ(Keys("outcome/").size(), 8);
  EXPECT_THAT(node("b").master.GetStatus(), FailsAs(absl::IsNotFound, "how run 2 ended"));
}

TEST_P(Record, AReusedIdTakesTheNewRetention) {
  options_.rejoin_timeout = 0s;
  const auto lease = [&] { return store().Get(kJobPrefix + "state").value().kv.value().lease; };
  Sync({"a"});
  ASSERT_THAT(node("a").master.Leave(), IsOk());
  options_.retention = 24h;
  Sync({"b"});
  EXPECT_EQ(store().TimeToLive(lease()).value().lease.ttl, 24h);

  // The old lease holds b's roster.
  const LeaseId old_lease = lease();
  ASSERT_THAT(StopJob(store(), "job"), IsOk());
  options_.retention = 48h;
  Sync({"c"});
  EXPECT_EQ(store().TimeToLive(lease()).value().lease.ttl, 48h);
  EXPECT_THAT(node("b").master.GetPeers(node("b").round), IsOk());
  ASSERT_THAT(node("b").master.Leave(), IsOk());
  EXPECT_TRUE(Eventually([&] { return IsLeaseLost(store().RefreshLease(old_lease).status()); }));
}

TEST_P(Record, DeletingItEndsTheRoundAndTheJobFormsAnew) {
  SetSize(2);
  Sync({"a", "b"});
  ASSERT_THAT(store().DeletePrefix(kJobPrefix), IsOk());
  for (const char* name : {"a", "b"})
    EXPECT_EQ(node(name).NextChange().reason, Reason::kStoreReset);
  Sync({"a", "b"});
  EXPECT_EQ(node("a").round.generation, 2);
}

TEST_P(Record, CanBeFollowed) {
  std::atomic<int> seen = -1;
  const Subscription subscription =
      SubscribeToJob(store(), "job", [&](const absl::StatusOr<JobStatus>& status) {
        seen = status.ok() ? static_cast<int>(status->generation + 10 * status->waiting.size()) : 0;
      });
  EXPECT_TRUE(Eventually([&] { return seen == 0; }));
  Sync({"a"});
  EXPECT_TRUE(Eventually([&] { return seen == 1; }));
  Add("spare").Start();
  EXPECT_TRUE(Eventually([&] { return seen == 11; }));
}

TEST_P(Record, ListsJobsPastLargeOnesAndForeignKeys) {
  const Store jobs = store().WithPrefix("/muster/v1/jobs/");
  for (int batch = 0; batch < 3; ++batch) {
    Txn txn;
    for (int i = 0; i < 100; ++i) {
      txn.then.push_back(Op::Put("j10/m/" + std::to_string(100 * batch + i), ""));
    }
    ASSERT_THAT(jobs.Commit(txn), IsOk());
  }
  for (const char* key : {"j100/state", "j9/state", "loose", "%bad/state"}) {
    ASSERT_THAT(jobs.Put(key, ""), IsOk());
  }
  EXPECT_THAT(ListJobs(store()).value(), ElementsAre("j9", "j10", "j100"));
}

}  // namespace
}  // namespace muster::test
