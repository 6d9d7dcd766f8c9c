// The rendezvous where time and the network are the test's to command.
#include <atomic>

#include "job_fixture.h"
#include "muster/testing/simulated_store.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/format/records.h"
#include "support/etcd_cluster.h"

namespace muster::test {
namespace {

using ::testing::ElementsAre;

// On a manual clock.
class Simulated : public ::testing::Test, protected JobFixture {
 protected:
  Simulated() { options_.heartbeat_ttl = 9s; }
  Store Connect() override { return sim_.Connect(); }
  void TearDown() override {
    for (const auto& [name, node] : nodes_) node->stop.request_stop();
    sim_.Advance(1min);
  }

  // A node with a connection of its own.
  SimulatedNetwork AddApart(const std::string& name) {
    const SimulatedClient client = sim_.Connect();
    Add(name, client);
    return client.network();
  }

  // Starts these, and moves time on until all have their round.
  Names Form(const Names& names) {
    for (const std::string& name : names) {
      (nodes_.contains(name) ? node(name) : Add(name)).Start({.call = {.timeout = kForever}});
    }
    for (const std::string& name : names) Pump([&] { return !node(name).waiting(); });
    return Await(names);
  }
  void Pump(const std::function<bool()>& done) {
    const auto step = [&] { return sim_.Advance(100ms), done(); };
    if (!Eventually(step)) throw std::runtime_error("it never happened");
  }
  template <class Call>
  auto Pumping(Call call) {
    auto result = InBackground(std::move(call));
    Pump([&] { return result.wait_for(0s) == std::future_status::ready; });
    return result.get();
  }
  bool Running(const std::string& name) {
    return !node(name).master.WaitForChange(node(name).round, {.timeout = 0s}).ok();
  }

  SimulatedStore sim_;
};

TEST_F(Simulated, AMemberThatStartsAgainCausesNoLastCall) {
  SetSize(2, 4);
  options_.last_call = 5s;
  Form({"a", "b", "c"});
  Add("c").Start();
  for (const char* name : {"a", "b"}) {
    Pump([&] { return !Running(name); });
    node(name).Start();
  }
  // The clock stands still.
  EXPECT_THAT(Await({"a", "b", "c"}), ElementsAre("a", "b", "c"));
}

TEST_F(Simulated, AnOldSelfStaysOutWhenItsSuccessorHasGone) {
  SetSize(3);
  Add("first").Start({.call = {.timeout = kForever}});
  AwaitWaiting({"first"});
  Add("a").Start({.call = {.timeout = kForever}});
  AwaitWaiting({"a", "first"});
  const LeaseId old_lease = LeaseOf("a");
  const std::unique_ptr<TestNode> older = std::move(nodes_["a"]);
  Add("a").Start();
  EXPECT_TRUE(Eventually([&] { return !store().RefreshLease(old_lease).ok(); }));
  EXPECT_THAT(node("a").master.Leave(), IsOk());
  Pump([&] { return !older->waiting(); });
  EXPECT_THAT(older->Result(), FailsAs(IsSuperseded, "a newer node"));
  EXPECT_THAT(Status().waiting, ElementsAre("first"));
}

TEST_F(Simulated, TheLastToFinishEndsTheJobWithoutACoordinator) {
  SetSize(2);
  Add("coordinator").Start({.call = {.timeout = kForever}});
  Pump([&] { return !Keys("state-chair").empty(); });
  Add("b").Start();
  Await({"coordinator", "b"});
  ASSERT_THAT(store().Put(kJobPrefix + "m-done/1", ""), IsOk());
  nodes_.erase("coordinator");
  // The clock stands still, so the dead coordinator keeps its lease.
  EXPECT_EQ(node("b").master.Finish(node("b").round).value().job_state, JobState::kCompleted);
}

TEST_F(Simulated, ANodeWithShortAttemptsFinishesOnASlowStore) {
  SetSize(1);
  const SimulatedClient hasty = sim_.Connect({.retry = {.attempt_timeout = 50ms}});
  Add("a", hasty);
  Form({"a"});
  hasty.network().SetFaultRates({.delay = 80ms});
  const auto end =
      Pumping([&] { return node("a").master.Finish(node("a").round, {.timeout = 10s}); });
  ASSERT_THAT(end, IsOk());
  EXPECT_EQ(end->job_state, JobState::kCompleted);
}

TEST_F(Simulated, ANodeWithShortAttemptsFindsAKeyThatWasSetBeforeTheEnd) {
  SetSize(1);
  const SimulatedClient hasty = sim_.Connect({.retry = {.attempt_timeout = 50ms}});
  TestNode& a = Add("a", hasty);
  Form({"a"});
  ASSERT_THAT(a.master.Set(a.round, "k", "v"), IsOk());
  ASSERT_THAT(a.master.Finish(a.round), IsOk());
  hasty.network().SetFaultRates({.delay = 80ms});
  EXPECT_EQ(Pumping([&] { return a.master.WaitFor(a.round, "k"); }).value_or("over"), "v");
}

TEST_F(Simulated, AJobWhoseNodesAllFinishedAndDiedHasCompleted) {
  Form({"a"});
  nodes_.clear();
  ASSERT_THAT(store().Put(kJobPrefix + "m-done/0", ""), IsOk());
  EXPECT_EQ(Status().state, JobState::kCompleted);
  EXPECT_THAT(RestartJob(store(), "job"), FailsAs(absl::IsFailedPrecondition, "is completed"));
  ASSERT_THAT(StopJob(store(), "job"), IsOk());
  EXPECT_EQ(Status().events.back().kind, "completed");
}

TEST_F(Simulated, NodesThatAreLostTogetherAreEachToldOfTheirOwnLease) {
  SetSize(3);
  Add("a").Start({.call = {.timeout = kForever}});
  Pump([&] { return !Keys("state-chair").empty(); });
  Add("b").Start();
  Add("c").Start();
  Await({"a", "b", "c"});
  const Txn lapse{.then = {Op::Delete(KeyRange::Between("m/b", "m/d"))}};
  ASSERT_THAT(store().WithPrefix(kJobPrefix).Commit(lapse), IsOk());
  EXPECT_EQ(node("a").NextChange().reason, Reason::kPeerLost);
  for (const char* name : {"b", "c"}) {
    EXPECT_EQ(node(name).NextChange().reason, Reason::kLeaseLost);
    EXPECT_EQ(node(name).NextChange().peer, name);
  }
}

TEST_F(Simulated, ATimeoutWithEnoughNodesNamesTheRealWait) {
  const auto times_out = [&](const std::string& name) {
    Add(name).Start({.call = {.timeout = 3s}});
    Pump([&] { return !node(name).waiting(); });
    return node(name).Result();
  };
  options_.heartbeat_ttl = 10h;
  options_.last_call = options_.rejoin_timeout = 10h;
  SetSize(2, 4);
  Add("coordinator").Start({.call = {.timeout = kForever}});
  Pump([&] { return !Keys("attendance").empty(); });
  EXPECT_THAT(times_out("x"), FailsAs(absl::IsDeadlineExceeded, "the last call for more nodes"));

  options_.job = "held";
  SetSize(1);
  Form({"slow"});
  ASSERT_THAT(RestartJob(store(), "held"), IsOk());
  EXPECT_THAT(times_out("x"), FailsAs(absl::IsDeadlineExceeded, "a place is held for slow"));
  nodes_.erase("slow");
  EXPECT_THAT(times_out("x"),
              FailsAs(absl::IsDeadlineExceeded, "slow, which closes the round, is silent"));
}

TEST_F(Simulated, InDoubtIsNotLost) {
  SetSize(2);
  const SimulatedNetwork network = AddApart("b");
  Form({"a", "b"});
  std::vector<Session::State> states;
  const Subscription subscription = node("b").master.SubscribeToLeaseState(
      [&](Session::State state) { states.push_back(state); });
  // The store keeps the lease, as etcd does through an election.
  const LeaseId lease = LeaseOf("b");
  network.Partition();
  for (int second = 0; second < 30; ++second) {
    ASSERT_THAT(store().RefreshLease(lease), IsOk());
    sim_.Advance(1s);
  }
  EXPECT_EQ(node("b").master.lease_state(), Session::State::kInDoubt);
  network.Heal();
  sim_.Advance(5s);
  EXPECT_TRUE(Running("a") && Running("b"));

  network.Partition();
  sim_.Advance(30s);
  EXPECT_EQ(node("a").NextChange().reason, Reason::kPeerLost);
  EXPECT_TRUE(Running("b"));
  network.Heal();
  sim_.Advance(5s);
  EXPECT_EQ(node("b").NextChange().reason, Reason::kLeaseLost);
  ASSERT_TRUE(sim_.FlushCallbacks().ok());
  using enum Session::State;
  EXPECT_THAT(states, ElementsAre(kAlive, kInDoubt, kAlive, kInDoubt, kLost));
}

TEST_F(Simulated, TheStoreFencesAMemberThatHasNotHeardYet) {
  SetSize(2);
  const SimulatedNetwork network = AddApart("b");
  Form({"a", "b"});
  network.Inject(Fault::kRefuse, {.kind = RequestKind::kWatch, .count = 1000});
  network.Partition();
  network.Heal();
  ASSERT_THAT(RestartJob(store(), "job"), IsOk());
  TestNode& b = node("b");
  ASSERT_TRUE(Running("b"));
  const auto fenced = FailsAs(IsRoundOver, "generation 1");
  EXPECT_THAT(b.master.Set(b.round, "key", "value"), fenced);
  EXPECT_THAT(b.master.SetStatus(b.round, JobState::kCompleted), fenced);
  EXPECT_THAT(b.master.ReportFailure(b.round, {}), fenced);
  EXPECT_THAT(Keys("data/"), ElementsAre());
  EXPECT_EQ(Status().state, JobState::kPending);
}

TEST_F(Simulated, ASealedPeerGetsItsRoundThoughOthersLeftAndHistoryIsGone) {
  for (const bool compacted : {false, true}) {
    SetSize(2);
    options_.job = compacted ? "compacted" : "whole";
    Add("coordinator").Start({.rank = 0});
    AwaitWaiting({"coordinator"});
    const SimulatedNetwork network = AddApart("slow");
    // Its record gets through, and then it hears nothing.
    network.Inject(Fault::kLoseReply, {.kind = RequestKind::kWrite, .silent = true});
    node("slow").Start();
    const Round round = node("coordinator").Await();
    network.Partition();
    ASSERT_THAT(node("coordinator").master.Leave(), IsOk());
    if (compacted) sim_.Compact();
    network.Heal();
    Pump([&] { return !node("slow").waiting(); });
    EXPECT_EQ(node("slow").Await().peers, round.peers);
    EXPECT_EQ(node("slow").round.generation, 1);
    EXPECT_EQ(node("slow").NextChange().message, "coordinator left");
  }
}

TEST_F(Simulated, AHeldSealCannotUndoItsSuccessors) {
  SetSize(2, 3);
  options_.last_call = 1s;
  const SimulatedNetwork network = AddApart("coordinator");
  node("coordinator").Start({.call = {.timeout = kForever}});
  AwaitWaiting({"coordinator"});
  Add("a").Start({.call = {.timeout = kForever}});
  AwaitWaiting({"a", "coordinator"});
  sim_.Advance(900ms);
  network.Stall();
  sim_.Advance(10s);
  Add("b").Start();
  Pump([&] { return !node("b").waiting(); });
  EXPECT_THAT(Await({"a", "b"}), ElementsAre("a", "b"));
  network.Heal();
  EXPECT_THAT(NamesOf(node("a").master.GetPeers(node("a").round).value()), ElementsAre("a", "b"));
}

TEST_F(Simulated, LostRepliesChangeNoAnswer) {
  const SimulatedNetwork network = AddApart("a");
  Form({"a"});
  TestNode& a = node("a");
  const auto lose_reply = [&] { network.Inject(Fault::kLoseReply, {.kind = RequestKind::kWrite}); };
  lose_reply();
  EXPECT_THAT(Pumping([&] { return a.master.ReportFailure(a.round, {.exit_code = 1}); }), IsOk());
  lose_reply();
  Form({"a"});
  EXPECT_EQ(a.round.generation, 2);
  EXPECT_EQ(a.round.restarts, 1);
  lose_reply();
  EXPECT_THAT(Pumping([&] { return a.master.SetStatus(a.round, JobState::kCompleted); }), IsOk());
  EXPECT_EQ(Status().events.size(), 5);
}

TEST_F(Simulated, AJobOpensThoughItsFirstNodeNeverGetsTo) {
  SetSize(2);
  AddApart("first").Inject(
      Fault::kLoseRequest,
      {.kind = RequestKind::kWrite, .count = 1'000, .skip = 1, .silent = true});
  node("first").Start({.call = {.timeout = kForever}});
  ASSERT_THAT(sim_.WaitUntilParked(), IsOk());
  ASSERT_THAT(Keys(), ElementsAre("m/first", "n", "x/working/first"));
  Add("second").Start({.call = {.timeout = kForever}});
  auto stop = InBackground([&] { return StopJob(store(), "job"); });
  ASSERT_THAT(sim_.WaitUntilParked(3), IsOk());
  sim_.Advance(1050ms);
  EXPECT_THAT(Await({"first", "second"}), ElementsAre("first", "second"));
  sim_.Advance(50ms);
  EXPECT_THAT(stop.get(), IsOk());
}

TEST_F(Simulated, AFirstNodeThatIsReplacedBeforeItOpensTheJobIsToldAtOnce) {
  SetSize(2);
  AddApart("a").Inject(Fault::kLoseRequest,
                       {.kind = RequestKind::kWrite, .skip = 1, .silent = true});
  node("a").Start({.call = {.timeout = kForever}});
  ASSERT_THAT(sim_.WaitUntilParked(), IsOk());
  const std::unique_ptr<TestNode> older = std::move(nodes_["a"]);
  Add("a").Start({.call = {.timeout = kForever}});
  ASSERT_THAT(sim_.WaitUntilParked(2), IsOk());
  sim_.Advance(RetryPolicy().attempt_timeout + 200ms);
  ASSERT_TRUE(Eventually([&] { return !older->waiting(); }));
  EXPECT_THAT(older->Result(), FailsAs(IsSuperseded, "a newer node"));
}

TEST_F(Simulated, AJoinFromBeforeAResetGivesNoRankAfterIt) {
  SetSize(2);
  const SimulatedNetwork network = AddApart("b");
  network.Inject(Fault::kLoseReply, {.kind = RequestKind::kWrite, .silent = true});
  node("b").Start({.rank_only = true, .call = {.timeout = kForever}});
  ASSERT_THAT(sim_.WaitUntilParked(), IsOk());
  // The write is answered on its second try, while the watch is down and has read nothing yet.
  network.Inject(Fault::kLoseRequest, {.kind = RequestKind::kWatch, .silent = true});
  network.Partition();
  network.Heal();
  sim_.Advance(300ms);
  sim_.Reset();
  // The clock stands still, or b would come back in time to earn a place.
  EXPECT_THAT(Sync({"x", "y"}), ElementsAre("x", "y"));
  Pump([&] { return !node("b").waiting() || Status().waiting == Names{"b"}; });
  EXPECT_TRUE(node("b").waiting());
}

// A copy's keys have been written once, as a new job's have, and name another store's revisions.
class CopiedJob : public Simulated {
 protected:
  CopiedJob() { AdvanceRevisionTo(100); }

  void MoveToNewStore() {
    const ListResult keys = store().GetPrefix(kJobPrefix).value();
    nodes_.clear();
    sim_.Reset();
    for (const KeyValue& kv : keys.kvs) {
      const std::string key = kv.key.substr(kJobPrefix.size());
      if (key == "state-chair" || key.starts_with("m/")) continue;
      ASSERT_THAT(Pumping([&] { return store().Put(kv.key, kv.value); }), IsOk());
    }
  }
  void AdvanceRevisionTo(Revision revision) {
    while (store().Put("other", "").value().revision < revision) {
    }
  }
  Revision RecordOf(const std::string& name) {
    return store().Get(kJobPrefix + "m/" + name).value().kv.value().mod_revision;
  }
  // A new node whose record gets that very revision.
  absl::StatusOr<Round> JoinAt(Revision revision, const std::string& name) {
    AdvanceRevisionTo(revision - 1);
    Add(name).Start({.rank_only = true, .call = {.timeout = kForever}});
    Pump([&] { return !node(name).waiting(); });
    return node(name).Result();
  }
};

TEST_F(CopiedJob, ItsMembersAreNobodysAndItGoesOnFromWhereItWas) {
  Form({"a"});
  const Revision place = RecordOf("a");
  MoveToNewStore();
  const Round round = JoinAt(place, "b").value();
  EXPECT_EQ(round.generation, 2);
  ASSERT_THAT(node("b").master.Finish(round), IsOk());
  MoveToNewStore();
  Form({"a"});
  EXPECT_EQ(node("a").round.generation, 3);
}

TEST_F(CopiedJob, TheCoordinatorTakesNoNamesakeForAMember) {
  Form({"a"});
  const Revision place = RecordOf("a");
  MoveToNewStore();
  EXPECT_EQ(JoinAt(place, "a").value().generation, 2);
  EXPECT_EQ(RecordOf("a"), place);
}

TEST_F(CopiedJob, ItsRefusalsAreNobodys) {
  SetSize(2);
  Add("a").Start({.rank = 0, .call = {.timeout = kForever}});
  AwaitWaiting({"a"});
  const Revision refused = RecordOf("a");
  ASSERT_THAT(Add("b").Start({.rank = 0}).Result(), FailsAs(absl::IsInvalidArgument, "rank 0"));
  MoveToNewStore();
  SetSize(1);
  EXPECT_THAT(JoinAt(refused, "c"), IsOk());
}

TEST_F(Simulated, AJobThatWasStoppedBeforeItsNodeSawItStaysStopped) {
  SetSize(3);
  Add("a").Start({.call = {.timeout = kForever}});
  AwaitWaiting({"a"});
  AddApart("b").Inject(Fault::kLoseReply, {.kind = RequestKind::kWrite, .silent = true});
  node("b").Start({.call = {.timeout = kForever}});
  AwaitWaiting({"a", "b"});
  ASSERT_THAT(StopJob(store(), "job"), IsOk());
  Pump([&] { return !node("b").waiting(); });
  EXPECT_THAT(node("b").Result(), FailsAs(IsJobEnded, "failed"));
  EXPECT_EQ(Status().state, JobState::kFailed);
}

// The reply to a newcomer's record is lost, and the round is sealed meanwhile.
class LostJoin : public Simulated {
 protected:
  LostJoin() {
    SetSize(2);
    Add("a").Start({.rank_only = true, .call = {.timeout = kForever}});
    AwaitWaiting({"a"});
    AddApart("b").Inject(Fault::kLoseReply, {.kind = RequestKind::kWrite, .silent = true});
    node("b").Start({.call = {.timeout = kForever}});
    node("a").Await();
  }
  const Round& RoundOfB() {
    Pump([&] { return !node("b").waiting(); });
    return node("b").Await();
  }
};

TEST_F(LostJoin, TheRoundThatItWasSealedIntoIsItsRound) {
  EXPECT_THAT(NamesOf(RoundOfB().peers), ElementsAre("a", "b"));
  EXPECT_EQ(node("b").round.generation, 1);
  EXPECT_TRUE(Running("a"));
}

TEST_F(LostJoin, ARunThatEndedMeanwhileIsItsRun) {
  ASSERT_THAT(StopJob(store(), "job"), IsOk());
  EXPECT_EQ(RoundOfB().generation, 1);
  EXPECT_EQ(node("b").NextChange().reason, Reason::kJobEnded);
  EXPECT_THAT(node("b").Start().Result(), FailsAs(IsJobEnded, "failed"));
}

// The store is away for longer than a TTL, and comes back empty.
class LostStore : public Simulated {
 protected:
  LostStore() { options_.rejoin_timeout = 20s; }

  void Wipe() {
    sim_.network().Partition();
    sim_.Advance(30s);
    sim_.Reset();
    sim_.network().Heal();
    sim_.Advance(5s);
  }
  absl::StatusOr<Round> SyncAgain(const std::string& name) {
    node(name).Start({.call = {.timeout = kForever}});
    Pump([&] { return !node(name).waiting(); });
    return node(name).Result();
  }
};

TEST_F(LostStore, AJobFormsAnewWithItsRestartsIfAllItsMembersComeBack) {
  SetSize(2);
  Form({"a", "b"});
  ASSERT_THAT(node("a").master.ReportFailure(node("a").round, {.exit_code = 1}), IsOk());
  Form({"a", "b"});
  Wipe();
  EXPECT_THAT(Form({"a", "b"}), ElementsAre("a", "b"));
  EXPECT_EQ(node("b").round.restarts, 1);
}

TEST_F(LostStore, AMemberThatWasCutOffDoesNotFormItAloneUntilItHasLeft) {
  SetSize(1, 2);
  options_.last_call = 1min;
  const SimulatedNetwork network = AddApart("b");
  Form({"a", "b"});
  network.Partition();
  sim_.Advance(20s);
  Form({"a"});
  ASSERT_THAT(node("a").master.Finish(node("a").round), IsOk());
  nodes_.erase("a");
  Wipe();
  network.Heal();
  sim_.Advance(5s);
  EXPECT_THAT(SyncAgain("b"), FailsAs(absl::IsDataLoss, "whether it had ended"));
  ASSERT_THAT(node("b").master.Leave(), IsOk());
  EXPECT_THAT(SyncAgain("b"), IsOk());
}

TEST_F(LostStore, NorDoesOneWhoseSpareMayHaveTakenOver) {
  Form({"a"});
  const SimulatedNetwork network = AddApart("spare");
  node("spare").Start({.call = {.timeout = kForever}});
  AwaitWaiting({"spare"});
  sim_.Advance(1s);
  network.Partition();
  Wipe();
  EXPECT_THAT(SyncAgain("a"), FailsAs(absl::IsDataLoss, "whether it had ended"));
}

TEST_F(LostStore, NorDoesASpareThoughItsLeaseHeld) {
  Form({"a"});
  const SimulatedNetwork network = AddApart("spare");
  node("spare").Start({.call = {.timeout = kForever}});
  AwaitWaiting({"spare"});
  network.Partition();
  ASSERT_THAT(node("a").master.Finish(node("a").round), IsOk());
  nodes_.erase("a");
  sim_.Reset();
  network.Heal();
  Pump([&] { return !node("spare").waiting(); });
  EXPECT_THAT(node("spare").Result(), FailsAs(absl::IsDataLoss, "whether it had ended"));
}

TEST_F(LostStore, ASpareGetsNoRankWhileAnAbsentMemberMayStillWork) {
  SetSize(2);
  Form({"a", "b"});
  Add("spare").Start({.call = {.timeout = kForever}});
  AwaitWaiting({"spare"});
  sim_.Reset();
  Pump([&] { return !Running("a"); });
  node("a").Start({.call = {.timeout = kForever}});
  Pump([&] { return Keys("m/").size() == 2; });
  sim_.Advance(5s);
  EXPECT_EQ(Status().state, JobState::kPending);
  sim_.Advance(10s);
  EXPECT_THAT(Await({"a", "spare"}), ElementsAre("a", "spare"));
}

TEST_F(Simulated, AnOutageDoesNotCountAgainstAMembersPlace) {
  SetSize(1, 2);
  options_.heartbeat_ttl = 1h;
  options_.rejoin_timeout = 10s;
  Form({"a", "slow"});
  node("a").Start({.call = {.timeout = kForever}});
  AwaitWaiting({"a"});
  sim_.Advance(2s);
  sim_.network().Partition();
  sim_.Advance(1min);
  sim_.network().Heal();
  sim_.Advance(6s);
  EXPECT_EQ(Status().state, JobState::kPending);
  sim_.Advance(10s);
  EXPECT_THAT(Await({"a"}), ElementsAre("a"));
}

// The node that ended the job had a clock that was an hour fast.
TEST_F(Simulated, TheStoresClockTellsWhoStartedBeforeTheEnd) {
  Form({"a"});
  Add("before");
  sim_.Advance(100ms);
  ASSERT_THAT(node("a").master.Finish(node("a").round), IsOk());
  const rendezvous::LogEntry end{2, {.time = std::chrono::system_clock::now() + 1h}};
  ASSERT_THAT(store().Put(kJobPrefix + rendezvous::LogKey(2), Encode(end)), IsOk());
  sim_.Advance(100ms);
  Add("after");
  sim_.Advance(100ms);
  EXPECT_THAT(Pumping([&] { return node("before").master.SyncPeers(); }),
              FailsAs(IsJobEnded, "completed"));
  node("after").Start();
  Pump([&] { return !node("after").waiting(); });
  EXPECT_EQ(node("after").Await().generation, 2);
}

TEST_F(Simulated, ProgressGoesOnWhileTheCoordinatorIsDead) {
  SetSize(4);
  options_.heartbeat_ttl = 10h;
  const SimulatedNetwork network = AddApart("coordinator");
  node("coordinator").Start({.call = {.timeout = kForever}});
  Pump([&] { return !Keys("attendance").empty(); });
  network.Partition();
  const auto present = std::make_shared<std::atomic<int>>(0);
  const SyncOptions sync{.on_progress = [present](const Progress& now) { *present = now.present; },
                         .call = {.timeout = kForever}};
  Add("a").Start(sync);
  Pump([&] { return *present == 2; });
  Add("b").Start({.on_progress = [](const Progress&) {}, .call = sync.call});
  Pump([&] { return *present == 3; });
  EXPECT_LT(sim_.elapsed(), 1h);
}

TEST_F(Simulated, AnOldSelfStaysOutIfItWasReplacedBeforeTheJobHadARecord) {
  SetSize(2);
  const SimulatedNetwork network = AddApart("a");
  network.Inject(Fault::kLoseRequest, {.kind = RequestKind::kWrite, .skip = 1, .silent = true});
  node("a").Start({.call = {.timeout = kForever}});
  ASSERT_THAT(sim_.WaitUntilParked(), IsOk());
  network.Partition();
  const std::unique_ptr<TestNode> older = std::move(nodes_["a"]);
  Add("a").Start({.call = {.timeout = kForever}});
  Pump([&] { return !Keys("state").empty(); });
  ASSERT_THAT(node("a").master.Leave(), IsOk());
  network.Heal();
  Pump([&] { return !older->waiting(); });
  EXPECT_THAT(older->Result(), FailsAs(IsSuperseded, "a newer node"));
}

TEST_F(Simulated, AnOldSelfStaysOutWhenTheRetentionHasChanged) {
  const SimulatedNetwork network = AddApart("a");
  Form({"a"});
  network.Partition();
  const std::unique_ptr<TestNode> older = std::move(nodes_["a"]);
  Add("a");
  Form({"a"});
  ASSERT_THAT(node("a").master.Leave(), IsOk());
  options_.retention = 24h;
  Form({"b"});
  sim_.Advance(1s);
  sim_.Compact();
  network.Heal();
  older->Start({.call = {.timeout = kForever}});
  Pump([&] { return !older->waiting(); });
  EXPECT_THAT(older->Result(), FailsAs(IsSuperseded, "a newer node"));
}

TEST_F(Simulated, RetentionCountsFromTheEndAndCoversAVanishedJob) {
  options_.retention = 100s;
  Form({"a"});
  sim_.Advance(1030s);
  ASSERT_THAT(node("a").master.SetStatus(node("a").round, JobState::kFailed), IsOk());
  nodes_.clear();
  sim_.Advance(99s);
  EXPECT_EQ(Status().state, JobState::kFailed);
  sim_.Advance(2s);
  EXPECT_THAT(Keys(), ElementsAre());

  Form({"a"});
  nodes_.clear();
  sim_.Advance(101s);
  EXPECT_THAT(Keys(), ElementsAre());
}

TEST_F(Simulated, AnUnreachableStoreIsToldFromMissingPeers) {
  AddApart("a").Partition();
  EXPECT_THAT(Pumping([&] { return node("a").master.SyncPeers({.call = {.timeout = 3s}}); }),
              FailsAs(IsUnreachable, "does not answer"));
  const CallOptions thrice{.retry = RetryPolicy::Fixed(3, 1s)};
  EXPECT_THAT(Pumping([&] { return node("a").master.SyncPeers({.call = thrice}); }),
              FailsAs(IsUnreachable, "3 attempts"));
}

TEST_F(Simulated, RequestsGrowWithTheJobAndAnIdleMemberOnlySendsHeartbeats) {
  constexpr int kNodes = 100;
  SetSize(kNodes);
  const auto requests = [&] { return sim_.network().traffic().requests; };
  for (int i = 0; i < kNodes; ++i) Add(std::to_string(i)).Start({.rank_only = true});
  for (const auto& [name, node] : nodes_) {
    while (node->waiting()) sim_.Advance(0s), std::this_thread::yield();
    node->Await();
  }
  EXPECT_LE(requests(), 4 * kNodes + 20);

  std::int64_t before = requests();
  std::vector<std::future<absl::Status>> barriers;
  for (const auto& [name, node] : nodes_) {
    barriers.push_back(
        InBackground([&self = *node] { return self.master.Barrier(self.round, "b"); }));
  }
  for (auto& barrier : barriers) EXPECT_THAT(barrier.get(), IsOk());
  EXPECT_LE(requests() - before, 3 * kNodes + 5);

  sim_.Advance(1s);
  before = requests();
  sim_.Advance(90s);
  EXPECT_EQ(requests() - before, 30 * kNodes);
}

class OnEtcd : public ::testing::Test, protected JobFixture {
 protected:
  Store Connect() override { return muster::Connect(cluster_.url()).value(); }
  void TearDown() override { Disconnect(); }

  EtcdCluster cluster_;
};

TEST_F(OnEtcd, NodesJoinThroughARestartAndTheirRoundOutlivesAnother) {
  SetSize(4);
  options_.heartbeat_ttl = 5s;
  Add("a").Start();
  Add("b", Connect()).Start();
  AwaitWaiting({"a", "b"});
  cluster_.Kill();
  Add("c", Connect()).Start();
  Add("d").Start();
  cluster_.Start();
  EXPECT_THAT(Await({"a", "b", "c", "d"}), ElementsAre("a", "b", "c", "d"));

  cluster_.Kill();
  EXPECT_TRUE(
      Eventually([&] { return node("c").master.lease_state() == Session::State::kInDoubt; }));
  cluster_.Start();
  EXPECT_TRUE(Eventually([&] { return node("c").master.lease_state() == Session::State::kAlive; }));
  ASSERT_THAT(node("d").master.RequestRestart(node("d").round), IsOk());
  EXPECT_EQ(node("c").NextChange().reason, Reason::kRestartRequested);
}

TEST_F(OnEtcd, AJobFormsAnewAfterAWipeOrARestore) {
  SetSize(2);
  options_.heartbeat_ttl = 5s;
  Sync({"a", "b"});
  const std::string snapshot = cluster_.SaveSnapshot();
  for (int i = 0; i < 5; ++i) Sync({"a", "b"});
  cluster_.RestoreSnapshot(snapshot);
  EXPECT_EQ(node("a").NextChange().reason, Reason::kStoreReset);
  node("b").NextChange();
  Sync({"a", "b"});
  EXPECT_EQ(node("a").round.generation, 7);
  cluster_.Wipe();
  EXPECT_EQ(node("a").NextChange().reason, Reason::kStoreReset);
  node("b").NextChange();
  Sync({"a", "b"});
  EXPECT_EQ(node("a").round.generation, 8);
}

}  // namespace
}  // namespace muster::test
