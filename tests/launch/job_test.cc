// Several nodes, with faults.
#include "muster/job.h"

#include <csignal>

#include "job_nodes.h"
#include "muster/launcher.h"
#include "support/port.h"
#include "support/relay.h"

namespace muster::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

class Job : public JobNodesTest {};

TEST_F(Job, NodesMayHaveDifferentWorkerCounts) {
  const std::string worker =
      "echo $RANK $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK/$GROUP_WORLD_SIZE $WORLD_SIZE "
      "$PADDLE_TRAINER_ID $FLAGS_selected_gpus; "
      "[ $(echo $PADDLE_TRAINER_ENDPOINTS | cut -d, -f$((RANK + 1))) = $PADDLE_CURRENT_ENDPOINT ] "
      "&& "
      "[ $PADDLE_MASTER = $MASTER_ADDR:$MASTER_PORT ] && echo $PADDLE_MASTER > master.$RANK";
  Process& a = Join("a", "--nnodes 2 --prefix= --devices 4,5 --nproc-per-node 1", worker);
  Process& b = Join("b", "--nnodes 2 --prefix= --devices 6,7", worker);
  EXPECT_EQ(a.Wait(), 0);
  EXPECT_EQ(b.Wait(), 0);
  EXPECT_THAT(Lines(a.out()), ElementsAre("0 0/1 0/2 3 0 4,5"));
  EXPECT_THAT(Lines(b.out()), UnorderedElementsAre("1 0/2 1/2 3 1 6", "2 1/2 1/2 3 2 7"));
  EXPECT_EQ(ReadFile(dir_ / "master.0"), ReadFile(dir_ / "master.2"));
  EXPECT_EQ(Status().state, JobState::kCompleted);
}

TEST_F(Job, OneBudgetForAllNodes) {
  for (const char* name : {"a", "b", "c"}) {
    Join(name, "--nnodes 3 --max-restarts 2 --prefix=",
         "echo $TORCHELASTIC_RESTART_COUNT; touch $G.$RANK; [ $RANK = $((G - 1)) ] || hold; "
         "await $G.0; await $G.1; await $G.2; exit $((G + 10))");
  }
  for (const auto& node : nodes_) {
    EXPECT_EQ(node->Wait(), 11);
    EXPECT_THAT(Lines(node->out()), ElementsAre("0", "1", "2"));
  }
}

TEST_F(Job, NodesThatDisagreeAboutTheBudgetAreWarned) {
  const auto warnings = [&](const std::string& job, const std::string& second) {
    Process& a = Join("a", "--nnodes 2 --max-restarts 1 --job " + job, "true");
    Process& b = Join("b", "--nnodes 2 --max-restarts " + second + " --job " + job, "true");
    EXPECT_EQ(a.Wait(), 0);
    EXPECT_EQ(b.Wait(), 0);
    return a.err() + b.err();
  };
  EXPECT_THAT(warnings("same", "1"), testing::Not(HasSubstr("disagree")));
  EXPECT_THAT(warnings("other", "5"),
              testing::AnyOf(HasSubstr("restarts: 1 here and 5 on another"),
                             HasSubstr("restarts: 5 here and 1 on another")));
}

TEST_F(Job, EveryNodePrintsTheFirstFailure) {
  for (const char* name : {"a", "b", "c"}) {
    Join(name, "--nnodes 3 --nproc-per-node 2 --max-restarts 0",
         "if [ $RANK = 5 ]; then await fail; echo out of memory >&2; exit 7; fi; trap 'exit 1' "
         "TERM; hold");
  }
  for (int rank = 0; rank < 5; ++rank) Holder(1, rank);
  Touch("fail");
  for (const auto& node : nodes_) {
    EXPECT_EQ(node->Wait(), 7);
    EXPECT_THAT(
        node->err(),
        HasSubstr(
            "first failure: rank 5 on node \"c\", generation 1, exit code 7\n  | out of memory\n"));
  }
  EXPECT_THAT(test::Run({MUSTER_CLI_PATH, "status", "j", "--master", etcd_.url()}).out,
              HasSubstr("out of memory"));
}

TEST_F(Job, ASpareTakesAKilledNodesRankForFree) {
  const std::string flags = "--nnodes 2 --ttl 4 --max-restarts 0";
  Process &a = Join("a", flags, "hold"), &b = Join("b", flags, "echo $G $RANK; hold");
  const int killed = Holder(1, 0), stopped = Holder(1, 1);
  // It outwaits its timeout, since the job is running.
  Process& spare = Join("c", flags + " --timeout 3", "echo $G $RANK; hold");
  ASSERT_TRUE(HasSpare());
  a.Signal(SIGKILL);
  Holder(2, 0), Holder(2, 1);
  EXPECT_FALSE(IsAlive(killed) || IsAlive(stopped));
  Touch("go");
  EXPECT_EQ(b.Wait(), 0);
  EXPECT_EQ(spare.Wait(), 0);
  EXPECT_EQ(spare.out(), "[rank 0] 2 0\n");
}

TEST_F(Job, IncumbentsGoBeforeASpare) {
  const std::string flags = "--nnodes 4 --max-restarts 4";
  for (const char* name : {"b", "c", "d", "e"}) {
    Join(name, flags, "[ $G = 5 ] && exit; [ $RANK = $((G % 4)) ] || hold; await spare; exit 1");
  }
  Holder(1, 0);
  Join("a", flags, "echo ran");
  ASSERT_TRUE(HasSpare());
  Touch("spare");
  for (const auto& node : nodes_) EXPECT_EQ(node->Wait(), 0);
  EXPECT_EQ(nodes_.back()->out(), "");
  EXPECT_EQ(Status().restarts, 4);
}

TEST_F(Job, LoneRunsOnOneStoreAreSeparateJobsHoweverTheSizeIsWritten) {
  const std::string flags = "--master " + etcd_.url() + " --nnodes 1:1 --max-restarts 0";
  Start(flags, "hold");
  Holder(1, 0);
  EXPECT_EQ(Start(flags, "exit 9").Wait(), 9);

  const auto job_on_node = [](const char* node) {
    const Environment slurm = {{"SLURM_JOB_ID", "7"},         {"SLURM_NNODES", "2"},
                               {"SLURM_STEP_NUM_NODES", "2"}, {"SLURM_STEP_ID", "0"},
                               {"SLURM_NODEID", node},        {"SLURM_STEP_NODELIST", "n[1-2]"}};
    return ParseLaunchOptions({"--nnodes", "1", "--nproc", "2", "true"}, slurm).value().node.job;
  };
  EXPECT_NE(job_on_node("0"), job_on_node("1"));
}

TEST_F(Job, AStopDuringTheLastAttemptIsNotAnOldWorkersFailure) {
  Process& node = Join("a", "--max-restarts 1", "[ $G = 1 ] && exit 7; hold");
  Holder(2, 0);
  OutputOf(test::Run({MUSTER_CLI_PATH, "stop", "j", "--master", etcd_.url()}));
  EXPECT_EQ(node.Wait(), 1);
}

TEST_F(Job, AFailureAfterAFinishedNodeHasLeftGivesTheWorkersCode) {
  const std::string flags = "--nnodes 3 --timeout 8";
  Process& failing = Join("a", flags, "hold; echo boom >&2; exit 7");
  Process& other = Join("b", flags, "await never");
  Process& done = Join("c", "--nnodes 3 --finish-timeout 1s", "true");
  ASSERT_TRUE(done.Wait().has_value());
  Touch("go");
  for (Process* node : {&failing, &other}) {
    EXPECT_EQ(node->Wait(), 7);
    EXPECT_THAT(node->err(), HasSubstr("had finished and left"));
    EXPECT_THAT(node->err(), HasSubstr("exit code 7\n  | boom"));
  }
}

TEST_F(Job, AFailureBesideALostNodeIsShownButIsNotTheResult) {
  Process& failing = Join("a", "--nnodes 3 --timeout 8", "hold; echo boom >&2; exit 7");
  Process& lost = Join("b", "--nnodes 3 --ttl 10m", "await never");
  Process& done = Join("c", "--nnodes 3 --finish-timeout 1s", "true");
  ASSERT_TRUE(done.Wait().has_value());
  lost.Signal(SIGSTOP);  // As if its machine were gone: one that is killed gives up its lease.
  Touch("go");
  EXPECT_EQ(failing.Wait(), 124);
  EXPECT_THAT(failing.err(), HasSubstr("exit code 7\n  | boom"));
}

TEST_F(Job, ARunLeavesNoMarkOfTheNamesThatWereTakenOver) {
  const auto marks = [&] { return store_.GetPrefix("/muster/v1/jobs/j/taken/").value().count; };
  Join("a", "", "hold");
  Holder(1, 0);
  Process& newer = Join("a", "", "hold");
  Holder(2, 0);
  EXPECT_EQ(marks(), 1);
  Touch("go");
  EXPECT_EQ(newer.Wait(), 0);
  EXPECT_EQ(marks(), 0);
}

TEST_F(Job, AHostsJoinTimeoutDoesNotEndItsServing) {
  const Port port;
  const std::string flags = "--master " + port.address() + " --host 127.0.0.1 --job j --nnodes 2 ";
  Process& host = Start(flags + "--node-rank 0 --timeout 6 --finish-timeout 100ms", "true");
  ASSERT_TRUE(Eventually([&] {
    return Connect(port.address())
        .value()
        .Get("k", {.call = {.timeout = std::chrono::seconds(1)}})
        .ok();
  }));
  Process& other = Start(flags + "--node-rank 1", "hold");
  Holder(1, 1);
  EXPECT_FALSE(host.Wait(std::chrono::seconds(8)).has_value());
  Touch("go");
  EXPECT_EQ(other.Wait(), 0);
  EXPECT_TRUE(host.Wait().has_value());
}

TEST_F(NodesTest, ADryRunShowsNoPassword) {
  Process& run = Start("--dry-run --master etcd://root:hunter2@127.0.0.1:2379", "true");
  EXPECT_EQ(run.Wait(), 2);
  EXPECT_THAT(run.out() + run.err(), testing::Not(HasSubstr("hunter2")));
}

TEST_F(Job, TermLeavesWithoutWaitingForTheLease) {
  const std::string flags = "--nnodes 1:2 --ttl 10m --last-call 200ms --max-restarts 0";
  Process& a = Join("a", flags, "echo $G $WORLD_SIZE; hold");
  Holder(1, 0);
  Process& b = Join("b", flags, "trap 'echo saved; exit' TERM; hold");
  Holder(2, 0), Holder(2, 1);
  b.Signal(SIGTERM);
  EXPECT_EQ(b.Wait(), 143);
  EXPECT_EQ(b.out(), "[rank 1] saved\n");
  EXPECT_TRUE(a.WaitForOut("3 1\n"));
}

TEST_F(Job, ANodeThatIsDoneWaitsForTheRest) {
  Process& done = Join("a", "--nnodes 3 --max-restarts 0", "true");
  Process& impatient = Join("b", "--nnodes 3 --max-restarts 0 --finish-timeout 1s", "true");
  Join("c", "--nnodes 3 --max-restarts 0", "hold; exit 0");
  EXPECT_EQ(impatient.Wait(), 124);
  ASSERT_TRUE(HasFinished(0));
  EXPECT_TRUE(done.Running());
  Touch("go");
  EXPECT_EQ(done.Wait(), 0);
  EXPECT_EQ(Status().generation, 1);
}

TEST_F(Job, ANodeThatIsDoneSharesALaterFailure) {
  Process& done = Join("a", "--nnodes 2 --max-restarts 0", "true");
  Join("b", "--nnodes 2 --max-restarts 0", "hold; exit 9");
  ASSERT_TRUE(HasFinished(0));
  Touch("go");
  EXPECT_EQ(done.Wait(), 9);
}

TEST_F(Job, AnOperatorCanStopIt) {
  Process& node = Join("a", "", "[ $G = 1 ] && exit 5; hold");
  const int worker = Holder(2, 0);
  ASSERT_TRUE(StopJob(store_, "j", "wrong data").ok());
  EXPECT_EQ(node.Wait(), 1);
  EXPECT_THAT(node.err(), HasSubstr("wrong data"));
  EXPECT_FALSE(IsAlive(worker));
}

TEST_F(Job, NamesTheAbsentee) {
  Process& node = Join("a", "--nnodes 2 --expect a,b --timeout 2", "echo ran");
  EXPECT_EQ(node.Wait(), 124);
  EXPECT_THAT(node.err(), HasSubstr("missing b"));
  EXPECT_EQ(node.out(), "");
}

TEST_F(Job, AnOutageEndsOnlyWorkersThatAskForIt) {
  Process& patient = Join("a", "--ttl 4", "hold; echo $G");
  const int healthy = Holder(1, 0);
  Join("a", "--job strict --ttl 4 --stop-in-doubt", "echo $$ > strict; hold");
  Join("a", "--job brief --run-in-doubt --ttl 4 --outage-limit 2", "echo $$ > brief; hold");
  const int strict = AwaitPid(dir_ / "strict"), brief = AwaitPid(dir_ / "brief");
  etcd_.Kill();
  EXPECT_TRUE(Ends(strict) && Ends(brief));
  EXPECT_TRUE(IsAlive(healthy));
  etcd_.Start();
  Touch("go");
  for (const auto& node : nodes_) EXPECT_EQ(node->Wait(), 0);
  EXPECT_EQ(patient.out(), "[rank 0] 1\n");
}

TEST_F(Job, AFailureDuringAnOutageStillCounts) {
  Process& node = Join("a", "--ttl 60 --nproc-per-node 2 --max-restarts 0",
                       "[ $RANK = 0 ] && hold; await fail; exit 6");
  const int sibling = Holder(1, 0);
  etcd_.Kill();
  Touch("fail");
  EXPECT_TRUE(Ends(sibling));
  etcd_.Start();
  EXPECT_EQ(node.Wait(), 6);
  EXPECT_EQ(Status().generation, 1);
}

TEST_F(Job, AReplacedNodeKillsItsWorkersAtOnce) {
  Relay relay(etcd_.endpoint());
  const std::string flags = "--ttl 4 --grace-period 10m";
  Process& cut = Join("a", flags + " --master etcd://" + relay.endpoint(), "trap '' TERM; hold");
  const int stale = Holder(1, 0);
  Join("b", flags, "hold");
  ASSERT_TRUE(HasSpare());
  relay.Stall();
  Holder(2, 0);
  EXPECT_TRUE(IsAlive(stale));
  relay.Heal();
  EXPECT_TRUE(Ends(stale));
  ASSERT_TRUE(HasSpare());
  Touch("go");
  EXPECT_EQ(cut.Wait(), 0);
}

TEST_F(Job, AnOlderNamesakeGivesUp) {
  Process& older = Join("a", "", "hold");
  const int worker = Holder(1, 0);
  Join("a", "", "hold");
  EXPECT_EQ(older.Wait(), 2);
  EXPECT_THAT(older.err(), HasSubstr("a newer node"));
  EXPECT_FALSE(IsAlive(worker));
}

TEST_F(Job, AnUnusableAddressIsRefusedBeforeSpawning) {
  // No resolver is asked about a name with an empty label.
  Process& unresolvable = Join("a", "--job k --host no..name --timeout 100ms", "echo ran");
  Process& local = Join("a", "--nnodes 2", "echo ran");
  Start({MUSTER_CLI_PATH, "sync", "--master", etcd_.url(), "--job", "j", "--nnodes", "2", "--name",
         "far", "--value", "run/1 192.0.2.1 192.0.2.1 0 elsewhere t 1,2"});
  for (Process* node : {&unresolvable, &local}) {
    EXPECT_EQ(node->Wait(), 2);
    EXPECT_THAT(node->err(), HasSubstr("give it --host"));
    EXPECT_EQ(node->out(), "");
  }
}

using Embedded = NodesTest;

TEST_F(Embedded, TheHostServesUntilTheLastWorkerEnds) {
  Process& host = Start("--nnodes 2 --host 127.0.0.1", "[ $RANK = 0 ] || hold; echo over");
  ASSERT_TRUE(host.WaitForErr("over'\n"));
  const std::string told = host.err();
  const std::size_t start = told.find(MUSTER_CLI_PATH);
  Process& other = Start({"sh", "-c", told.substr(start, told.find('\n', start) - start)});
  Holder(1, 1);
  ASSERT_TRUE(host.WaitForOut("over"));
  EXPECT_TRUE(host.Running());
  Touch("go");
  EXPECT_EQ(other.Wait(), 0);
  EXPECT_EQ(host.Wait(), 0);
}

TEST_F(Embedded, AMasterApartOutlivesNodeZero) {
  const Port port;
  ASSERT_TRUE(Start({MUSTER_CLI_PATH, "serve", "--listen", port.address()}).WaitForOut("http"));
  const std::string flags =
      "--nnodes 2:3 --host 127.0.0.1 --ttl 4 --last-call 1 --master " + port.address();
  Process& first = Start(flags + " --name a", "hold");
  Process& second = Start(flags + " --name b", "echo $WORLD_SIZE; hold");
  Process& third = Start(flags + " --name c", "hold");
  ASSERT_TRUE(second.WaitForOut("] 3\n"));
  first.Signal(SIGKILL);
  ASSERT_TRUE(Eventually([&] { return second.out().ends_with("] 2\n"); }));
  Touch("go");
  EXPECT_EQ(second.Wait(), 0);
  EXPECT_EQ(third.Wait(), 0);
}

TEST_F(Embedded, LosingTheHostIsAnErrorThatNamesIt) {
  const Port port;
  const std::string flags = "--nnodes 2 --host 127.0.0.1 --ttl 4 --master " + port.address();
  Process& host = Start(flags, "hold");
  ASSERT_TRUE(host.WaitForErr("hosting"));
  Process& other = Start(flags + " --outage-limit 1 --timeout 3", "hold");
  const int worker = Holder(1, 1);
  host.Signal(SIGKILL);
  EXPECT_EQ(other.Wait(), 69);
  EXPECT_THAT(Lines(other.err()).back(), HasSubstr(port.address()));
  EXPECT_FALSE(IsAlive(worker));
}

}  // namespace
}  // namespace muster::test
