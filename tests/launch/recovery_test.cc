// Hangs, broken nodes, notices and what is recorded of them, with real launchers and workers.
#include <filesystem>
#include <set>

#include "job_nodes.h"
#include "support/port.h"

namespace muster::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Cause = RestartCause::Kind;

class Recovery : public JobNodesTest {
 protected:
  void SetUp() override {
    dir_.Write("say.py", R"(
import os, socket, sys
link = socket.socket(socket.AF_UNIX)
link.connect(os.environ["MUSTER_SOCKET"])
link.sendall(" ".join(sys.argv[1:]).encode() + b"\n")
)");
    // The probe knows PyTorch by these names alone.
    std::filesystem::create_directories(dir_ / "torch/distributed");
    dir_.Write("torch/distributed/distributed_c10d.py", R"(
import os, time
def is_initialized(): return True
def barrier():
    while not os.path.exists("go"): time.sleep(0.05)
)");
  }

  RunResult Muster(Words words) const {
    words.insert(words.begin(), {MUSTER_CLI_PATH, "--master", etcd_.url()});
    return test::Run(words);
  }
  // Rank 0 waits in a barrier, and rank 1 runs `other` in the first generation.
  void JoinPython(const std::string& flags, const std::string& other) {
    dir_.Write("train.py", R"(
import os, threading, time
import torch.distributed.distributed_c10d as c10d
def odd_one():
    )" + other + R"(
if os.environ["MUSTER_GENERATION"] == "1":
    odd_one() if os.environ["RANK"] == "1" else c10d.barrier()
)");
    for (const char* name : {"a", "b"}) Join(name, "--nnodes 2 " + flags, "exec python3 train.py");
  }
  void ExpectCompletion() {
    for (const auto& node : nodes_) EXPECT_EQ(node->Wait(), 0);
  }
  void ExpectCause(Cause kind, const std::string& node) const {
    const RestartCause cause = Status().cause.value();
    EXPECT_EQ(ToString(cause.kind), ToString(kind)) << cause.message;
    EXPECT_EQ(cause.node, node);
  }
  std::string LogFile(const std::string& name) const {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(dir_ / "logs")) {
      if (entry.path().filename() == name) return ReadFile(entry.path());
    }
    return "";
  }
};

TEST_F(Recovery, AHungPythonWorkerIsFoundAndItsStackComesFirst) {
  JoinPython("--hang-timeout 2s", "time.sleep(1e6)");
  ExpectCompletion();
  ExpectCause(Cause::kHang, "b");
  for (const auto& node : nodes_) EXPECT_THAT(node->err(), HasSubstr("(hang): worker 1 on b"));
  const std::string status = Muster({"status", "j"}).out;
  EXPECT_THAT(status, testing::ContainsRegex("odd one first:\nrank 1:.*odd_one.*rank 0:.*barrier"));
  EXPECT_THAT(Muster({"status", "j", "--json"}).out,
              HasSubstr(R"("cause":{"node":"b","rank":1,"kind":"hang")"));
}

TEST_F(Recovery, AWorkerThatIsBusyOnAThreadIsReportedAndLeftAlone) {
  JoinPython("--hang-timeout 2s",
             "thread = threading.Thread(target=c10d.barrier); thread.start(); thread.join()");
  ASSERT_TRUE(Eventually([&] {
    const std::vector<WorkerActivity> activity = Status().activity;
    return activity.size() == 2 &&
           std::chrono::system_clock::now() - activity[0].since > std::chrono::seconds(6);
  }));
  EXPECT_THAT(Muster({"status", "j"}).out, HasSubstr("rank 1 on b is busy"));
  Touch("go");
  ExpectCompletion();
  EXPECT_EQ(Status().generation, 1);
}

TEST_F(Recovery, AStoppedWorkerOfAnyKindIsFoundOnceAnotherSaysThatItWaits) {
  const std::string worker = "[ $G = 2 ] && exit; [ $RANK = 0 ] && python3 say.py waiting; hold";
  for (const char* name : {"a", "b"}) Join(name, "--nnodes 2 --hang-timeout 1s", worker);
  kill(Holder(1, 1), SIGSTOP);
  ExpectCompletion();
  ExpectCause(Cause::kHang, "b");
}

TEST_F(Recovery, AWorkerIsHeldToItsOwnDeadline) {
  Process& node =
      Join("a", "--max-restarts 0", "python3 say.py what; python3 say.py progress 200ms; hold");
  EXPECT_EQ(node.Wait(), 1);
  EXPECT_THAT(node.err(), HasSubstr("\"what\", which means nothing"));
  ExpectCause(Cause::kHang, "a");
}

TEST_F(Recovery, TorchrunsFileTimerAndErrorFileWork) {
  dir_.Write("worker.sh", R"(
[ $MUSTER_GENERATION = 1 ] || { echo '{"message": {"message": "bad batch"}}' > $TORCHELASTIC_ERROR_FILE; exit 9; }
echo '{"pid": '$$', "scope_id": "s", "expiration_time": 1, "signal": 9}' > $TORCHELASTIC_TIMER_FILE
exec sleep 1000
)");
  Process& node = StartIn("TORCHELASTIC_ENABLE_FILE_TIMER=1 \"$@\"",
                          Command("--max-restarts 1", "exec sh worker.sh"));
  EXPECT_NE(node.Wait().value(), 0);
  EXPECT_THAT(node.err(), HasSubstr("rank 0 hangs"));
  EXPECT_THAT(node.err(), HasSubstr("| bad batch"));
}

TEST_F(Recovery, CollectivesThatCompleteOutOfOrderMisleadNobody) {
  // By its counts rank 0 is done and rank 1 waits. By the entries it is the other way round.
  std::filesystem::create_directories(dir_ / "torch/_C");
  dir_.Write("torch/_C/_distributed_c10d.py", R"(
import json, os
def _dump_fr_trace_json(whole, active):
    late = os.environ["RANK"] == "1"
    return json.dumps({"entries": [{"profiling_name": "gloo:all_reduce", "retired": late}],
        "pg_status": {"0": {"last_enqueued_collective": "8", "last_completed_collective": 8 - late}}})
)");
  dir_.Write("t.py",
             "import time, torch._C._distributed_c10d, "
             "torch.distributed.distributed_c10d\ntime.sleep(1e6)");
  for (const char* name : {"a", "b"}) {
    Join(name, "--nnodes 2 --hang-timeout 4s", "[ $G = 2 ] || exec python3 t.py");
  }
  ExpectCompletion();
  ExpectCause(Cause::kHang, "b");
}

TEST_F(Recovery, TheFlightRecorderIsOnUnlessTheUserChose) {
  const Words argv = Command("--prefix=", "echo $TORCH_FR_BUFFER_SIZE");
  EXPECT_TRUE(Start(argv).WaitForOut("2000"));
  EXPECT_TRUE(StartIn("TORCH_FR_BUFFER_SIZE=7 \"$@\"", argv).WaitForOut("7"));
}

TEST_F(Recovery, TheScriptsOwnSitecustomizeStillRuns) {
  dir_.Write("sitecustomize.py", "print('theirs')");
  Process& node = StartIn("PYTHONPATH=" + dir_.path() + " \"$@\"",
                          Command("--prefix=", "python3 -c 'import sys; print(sys.path[1])'"));
  EXPECT_EQ(node.Wait(), 0);
  EXPECT_THAT(Lines(node.out()), ElementsAre("theirs", dir_.path()));
}

TEST_F(Recovery, ASpareTakesTheRankOfANodeThatAlwaysFails) {
  const std::string flags = "--nnodes 2 --max-restarts 1";
  Join("a", flags, "hold"), Join("b", flags, "await fail; exit 1");
  Holder(1, 0);
  Join("c", flags, "hold");
  ASSERT_TRUE(HasSpare());
  Touch("fail");
  Holder(3, 1);
  EXPECT_TRUE(nodes_[1]->WaitForErr("this node is quarantined"));
  EXPECT_THAT(Muster({"status", "j", "--json"}).out, HasSubstr(R"("quarantined":["b"])"));
  Touch("go");
  ExpectCompletion();
  EXPECT_EQ(Status().restarts, 0);
}

TEST_F(Recovery, ANodeThatFailsItsCheckTakesNoRank) {
  const std::string check = dir_ / "check";
  dir_.Write("check", "#!/bin/sh\necho no GPU; [ ! -e " + dir_ / "broken" + " ]");
  std::filesystem::permissions(check, std::filesystem::perms::owner_all);
  Join("a", "--nnodes 2", "hold");
  Process& b = Join("b", "--nnodes 2 --node-check " + check, "await broken; exit 1");
  Holder(1, 0);
  Join("c", "--nnodes 2", "hold");
  ASSERT_TRUE(HasSpare());
  Touch("broken");
  Holder(2, 1);
  ExpectCause(Cause::kCheck, "b");
  EXPECT_TRUE(b.WaitForErr("its check failed with exit code 1: \"no GPU\""));
  Process& alone = Start("--node-check " + check, "echo ran");
  EXPECT_NE(alone.Wait().value(), 0);
  EXPECT_EQ(alone.out(), "");
}

TEST_F(Recovery, ANoticeReachesAllWorkersAndOutlastsTheGracePeriod) {
  const std::string flags = "--nnodes 2 --grace-period 0";
  const std::string worker =
      "trap 'touch noticed.$RANK; await saved; echo saved; exit 1' TERM; hold";
  Process &a = Join("a", flags, worker), &b = Join("b", flags, worker);
  Holder(1, 0), Holder(1, 1);
  Join("c", flags, worker);
  ASSERT_TRUE(HasSpare());
  b.Signal(SIGTERM);
  ASSERT_TRUE(Eventually([&] {
    return std::filesystem::exists(dir_ / "noticed.0") &&
           std::filesystem::exists(dir_ / "noticed.1");
  }));
  EXPECT_EQ(Status().generation, 1);
  Touch("saved");
  Holder(2, 1);
  EXPECT_EQ(b.Wait(), 143);
  EXPECT_THAT(b.out(), HasSubstr("saved"));
  EXPECT_TRUE(a.WaitForOut("saved"));
  EXPECT_EQ(Status().restarts, 0);
}

TEST_F(Recovery, AHostThatIsPreemptedServesUntilItsPeersHaveSaved) {
  const Port port;
  const std::string flags =
      "--nnodes 2 --master-addr 127.0.0.1 --master-port " + std::to_string(port.number());
  Process& host = Start(flags + " --node-rank 0", "hold");
  Process& peer =
      Start(flags + " --node-rank 1", "trap 'await saved; echo saved; exit' TERM; hold");
  Holder(1, 0), Holder(1, 1);
  host.Signal(SIGTERM);
  ASSERT_TRUE(host.WaitForErr("serves the store until"));
  Touch("saved");
  EXPECT_TRUE(peer.WaitForOut("saved"));
  EXPECT_EQ(host.Wait(), 143);
}

TEST_F(Recovery, ABackOffIsNoPartOfTheTimeout) {
  EXPECT_EQ(Start("--timeout 1500ms --max-restarts 3", "exit 7").Wait(), 7);
}

TEST_F(Recovery, NodesThatDisagreeAboutTheMultipleDoNotTrain) {
  EXPECT_THAT(test::Run(Command("--node-multiple 2", "true")).err, HasSubstr("--nnodes allows"));
  Join("b", "--job k --nnodes 3:4 --last-call 0 --node-multiple 1", "hold");
  ASSERT_TRUE(Eventually([&] { return GetJobStatus(store_, "k").ok(); }));
  Join("c", "--job k --nnodes 3:4 --node-multiple 1", "hold");
  Process& odd = Join("d", "--job k --nnodes 3:4 --node-multiple 2", "echo ran");
  EXPECT_TRUE(odd.WaitForErr("disagree about --node-multiple"));
  EXPECT_EQ(odd.out(), "");
}

TEST_F(Recovery, WhatAKilledGuardLeavesIsKilledBeforeTheNextGeneration) {
  Start("",
        "[ $G = 1 ] && { echo $PPID > guard; setsid sh -c 'echo $$ > child; exec sleep 600' & }; "
        "hold");
  const int child = AwaitPid(dir_ / "child");
  kill(AwaitPid(dir_ / "guard"), SIGKILL);
  Holder(2, 0);
  EXPECT_FALSE(IsAlive(child));
}

TEST_F(Recovery, AFilterThatIsCutOffIsLostOutputButADaemonIsNot) {
  const std::string flags = "--grace-period 100ms";
  EXPECT_EQ(Start(flags, "exec bash -c 'exec > >(sleep 600; cat); echo x'").Wait(), 74);
  EXPECT_EQ(Start(flags, "sleep 600 | cat & sleep 600 <&0 & true").Wait(), 0);
}

TEST_F(Recovery, PsShowsNoSecretOfALauncher) {
  Process& node = StartIn("MUSTER_TOKEN=sekret \"$@\"", Command("", "cat /proc/$PPID/environ"));
  EXPECT_EQ(node.Wait(), 0);
  EXPECT_THAT(node.out(), HasSubstr("MUSTER_TOKEN=******"));
  EXPECT_THAT(Muster({"get", "k", "--token", "sekret"}).err, HasSubstr("there is no --token"));
}

TEST_F(Recovery, AKillAtTheEndOfAGraceNamesItsFlag) {
  for (const int signal : {SIGTERM, SIGINT}) {
    std::filesystem::remove(dir_ / "pid.1.0");
    Process& node = Start("--grace-period 50ms --preemption-grace 100ms", "trap '' TERM INT; hold");
    Holder(1, 0);
    node.Signal(signal);
    EXPECT_EQ(node.Wait(), 128 + signal);
    EXPECT_THAT(node.err(),
                HasSubstr(signal == SIGTERM ? "raise --preemption-grace" : "raise --grace-period"));
  }
}

TEST_F(Recovery, DrainAndAdmit) {
  const std::string worker = "trap 'echo saved; exit' TERM; hold";
  Join("a", "--nnodes 2", worker);
  Process& b = Join("b", "--nnodes 2", worker);
  Holder(1, 0), Holder(1, 1);
  EXPECT_EQ(Muster({"drain", "j", "b"}).exit_code, 1);
  Join("c", "--nnodes 2", worker);
  ASSERT_TRUE(HasSpare());
  EXPECT_EQ(OutputOf(Muster({"drain", "j", "b"})), "");
  Holder(2, 1);
  EXPECT_TRUE(b.WaitForOut("saved"));
  ExpectCause(Cause::kDrain, "b");
  EXPECT_EQ(OutputOf(Muster({"admit", "j", "b"})), "");
  EXPECT_THAT(Status().waiting, ElementsAre("b"));
  EXPECT_EQ(Muster({"admit", "j", "nobody"}).exit_code, 1);
}

TEST_F(Recovery, AFatalExitCodeEndsTheJobAtOnce) {
  Join("a", "--nnodes 2 --fatal-exit-codes 2,3", "hold");
  Join("b", "--nnodes 2 --fatal-exit-codes 2,3", "exit 3");
  for (const auto& node : nodes_) EXPECT_EQ(node->Wait(), 3);
  EXPECT_EQ(Status().generation, 1);
}

TEST_F(Recovery, AKilledLaunchersLeaseEndsWithItsWorkers) {
  const std::string flags = "--nnodes 2 --ttl 10m";
  Join("a", flags, "hold");
  Process& b = Join("b", flags, "hold");
  const int worker = Holder(1, 1);
  Join("c", flags, "hold");
  ASSERT_TRUE(HasSpare());
  EXPECT_THAT(Muster({"release", "j", "b", "another"}).err, HasSubstr("another launcher"));
  b.Signal(SIGKILL);
  Holder(2, 1);
  EXPECT_FALSE(IsAlive(worker));
  ExpectCause(Cause::kNodeLost, "b");
}

TEST_F(Recovery, TheLogFolderHasTheEventsAndTheRanks) {
  for (const char* name : {"a", "b"}) {
    Join(name, "--nnodes 2 --nproc-per-node 2 --log-dir " + dir_ / "logs", "[ $G$RANK != 13 ]");
  }
  ExpectCompletion();
  EXPECT_THAT(
      LogFile("ranks.json"),
      HasSubstr(R"({"node":"b","node_rank":1,"host":"127.0.0.1","first_rank":2,"workers":2}])"));
  const std::string events = LogFile("events.b.jsonl");
  EXPECT_THAT(events, HasSubstr(R"("generation":1,"kind":"restart","rank":3,"exit_code":1,)"));
  EXPECT_THAT(Lines(events).back(), HasSubstr(R"("kind":"job-ended")"));
}

TEST_F(Recovery, EachJobEventReachesTheCommandOnce) {
  for (int run = 1; run <= 2; ++run) {
    for (const char* name : {"a", "b", "c"}) {
      Join(name, "--nnodes 3 --on-event cat>>" + dir_ / "events", "[ $G$RANK != 11 ]");
    }
    ExpectCompletion();
  }
  const Words lines = Lines(ReadFile(dir_ / "events"));
  EXPECT_EQ(lines.size(), Status().events.size());
  EXPECT_EQ(std::set(lines.begin(), lines.end()).size(), lines.size());
  EXPECT_THAT(lines, testing::Contains(HasSubstr(R"("kind":"worker_failed","peer":"b")")));
}

TEST_F(Recovery, ACommandThatHangsDoesNotStallTheJob) {
  Process& node =
      Start("--grace-period 100ms --on-event tail${IFS}-f${IFS}/dev/null", "[ $G = 2 ]");
  EXPECT_EQ(node.Wait(std::chrono::seconds(25)), 0);
  EXPECT_THAT(node.err(), HasSubstr("no time left on this node for the event \"completed\""));
}

}  // namespace
}  // namespace muster::test
