// One node: its workers, signals and output.
#include <csignal>
#include <filesystem>
#include <future>
#include <tuple>

#include "muster/launcher.h"
#include "muster/memory_store.h"
#include "nodes.h"

namespace muster::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

class Node : public NodesTest {
 protected:
  // The contents of the files under "logs" whose names begin so.
  Words Logs(const std::string& start) const {
    Words found;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(dir_ / "logs")) {
      if (entry.path().filename().string().starts_with(start))
        found.push_back(ReadFile(entry.path()));
    }
    return found;
  }
};

TEST_F(Node, NeedsNoSetUp) {
  Process& node =
      Start("--nproc-per-node 4", "echo $RANK/$WORLD_SIZE $MASTER_ADDR; printf end >&2");
  EXPECT_EQ(node.Wait(), 0);
  EXPECT_THAT(Lines(node.out()),
              UnorderedElementsAre("[rank 0] 0/4 127.0.0.1", "[rank 1] 1/4 127.0.0.1",
                                   "[rank 2] 2/4 127.0.0.1", "[rank 3] 3/4 127.0.0.1"));
  EXPECT_THAT(node.err(), HasSubstr("[rank 3] end\n"));
  EXPECT_TRUE(std::filesystem::is_empty(dir_.path()));
}

TEST_F(Node, IsALibraryToo) {
  Launcher launcher =
      Launcher::Create(MakeMemoryStore(), {.node = {.job = "j", .max_restarts = 0},
                                           .argv = {"sh", "-c", "exit ${CODE}${local_rank}"},
                                           .env = {{"CODE", "4"}}})
          .value();
  const LaunchResult result = launcher.Run().value();
  EXPECT_EQ(result.exit_code, 40);
  EXPECT_EQ(result.failure.value().rank, 0);
  EXPECT_TRUE(absl::IsFailedPrecondition(launcher.Run().status()));
}

TEST_F(Node, DryRunStartsNothing) {
  const RunResult result =
      test::Run(Command("--dry-run --rdzv_id x", "touch ran"), {.env = {{"PET_NNODES", "2"}}});
  EXPECT_THAT(OutputOf(result),
              testing::ContainsRegex("job +x +--rdzv_id\nnnodes +2 +PET_NNODES\n"));
  EXPECT_FALSE(std::filesystem::exists(dir_ / "ran"));
}

TEST_F(Node, ExitCodesTellFailuresApart) {
  EXPECT_EQ(Start("--max-restarts 0", "exit 7").Wait(), 7);
  EXPECT_EQ(Start("--max-restarts 0", "ulimit -c 0; kill -SEGV $$").Wait(), 139);
  EXPECT_EQ(Start("--nnodes 2 --host 127.0.0.1 --timeout 300ms", "true").Wait(), 124);
  EXPECT_EQ(Start("--run-path", "true").Wait(), 2);
  EXPECT_EQ(Start({MUSTER_CLI_PATH, "run", "no-such-program"}).Wait(), 127);
}

TEST_F(Node, RestartsThreeTimesOnANewPortEach) {
  Process& node = Start("--prefix=",
                        "echo $G $TORCHELASTIC_RESTART_COUNT; echo $MASTER_PORT >> ports; exit $G");
  EXPECT_EQ(node.Wait(), 1);
  EXPECT_THAT(Lines(node.out()), ElementsAre("1 0", "2 1", "3 2", "4 3"));
  const Words ports = Lines(ReadFile(dir_ / "ports"));
  EXPECT_EQ(std::adjacent_find(ports.begin(), ports.end()), ports.end());
}

TEST_F(Node, NoRespawnUntilDescendantsAreGone) {
  Process& node = Start("--max-restarts 1", R"(if [ $G = 1 ]; then
      sh -c 'trap "" TERM; echo $$ > child; touch ready; exec sleep 600' & await ready; exit 1; fi
    ! grep -qs ') [^Z] ' /proc/$(cat child)/stat)");
  EXPECT_EQ(node.Wait(), 0);
}

TEST_F(Node, ASecondSignalKills) {
  Process& node = Start("--grace-period 10m", "trap 'echo asked' TERM; hold");
  const int worker = Holder(1, 0);
  node.Signal(SIGTERM);
  ASSERT_TRUE(node.WaitForOut("asked"));
  EXPECT_TRUE(IsAlive(worker));
  node.Signal(SIGINT);
  EXPECT_EQ(node.Wait(), 143);
  EXPECT_FALSE(IsAlive(worker));
}

TEST_F(Node, PassesOnUserSignals) {
  Process& node = Start("--nproc-per-node 2", "trap 'echo one' USR1; trap 'echo two' USR2; hold");
  Holder(1, 0), Holder(1, 1);
  node.Signal(SIGUSR1);
  node.Signal(SIGUSR2);
  EXPECT_TRUE(Eventually([&] { return Lines(node.out()).size() == 4; }));
  Touch("go");
  EXPECT_EQ(node.Wait(), 0);
  EXPECT_THAT(node.err(), testing::Not(HasSubstr("generation 2")));
}

TEST_F(Node, WorksAsTheFirstProcess) {
  const std::string unshare = "unshare --map-root-user --pid --fork --kill-child --mount-proc ";
  if (test::Run({"sh", "-c", unshare + "true"}).exit_code != 0)
    GTEST_SKIP() << "no namespaces here";
  Process& node = StartIn("exec " + unshare + "\"$@\"", Command("", R"(
    sh -c 'sleep 0.1 & echo $! > orphan'
    while [ -e /proc/$(cat orphan) ]; do sleep 0.02; done
    trap 'echo asked; exit' TERM; kill -TERM 1; hold)"));
  EXPECT_EQ(node.Wait(), 143);
  EXPECT_EQ(node.out(), "[rank 0] asked\n");
}

TEST_F(Node, AFloodArrivesInWholeLines) {
  Process& node =
      StartIn("\"$@\" 2>&1 | cat",
              Command("--nproc-per-node 4 --log-level off",
                      "seq -f \"$RANK out %g\" 50000 & seq -f \"$RANK err %g\" 50000 >&2; wait"));
  ASSERT_EQ(node.Wait(), 0);
  std::map<std::string, int> counts;
  for (const std::string& line : Lines(node.out())) {
    const std::string start = line.substr(0, 15);
    ASSERT_EQ(line, start + std::to_string(++counts[start]));
    ASSERT_EQ(line[6], line[9]);
  }
  EXPECT_EQ(counts.size(), 8);
  EXPECT_THAT(counts, testing::Each(testing::Pair(testing::_, 50'000)));
}

TEST_F(Node, ProgressBarsBecomeLines) {
  Process& node = Start("--prefix=>", R"(printf '\r1%%\r2%%\r\n\nend')");
  EXPECT_EQ(node.Wait(), 0);
  EXPECT_EQ(node.out(), ">1%\n>2%\n>\n>end\n");
}

TEST_F(Node, LogsAreNeverOverwritten) {
  for (const std::string run : {"a", "b"}) {
    const std::string flags = "--max-restarts 1 --job ../j --log-dir " + dir_ / "logs";
    EXPECT_EQ(Start(flags, "echo " + run + "$G; echo oops >&2; exit 3").Wait(), 3);
  }
  EXPECT_THAT(Logs("rank-0.stdout"), UnorderedElementsAre("a1\n", "a2\n", "b1\n", "b2\n"));
  EXPECT_THAT(Logs("failure"),
              ElementsAre(HasSubstr("exit code 3\n  | oops"), HasSubstr("| oops")));
}

TEST_F(Node, WorkersInheritNoSecret) {
  const RunResult result = test::Run(Command("--prefix= --standalone", "env"),
                                     {.env = {{"MUSTER_TOKEN", "hunter2"},
                                              {"ETCDCTL_PASSWORD", "hunter2"},
                                              {"ETCDCTL_USER", "ann:hunter2"}}});
  EXPECT_THAT(OutputOf(result), testing::Not(HasSubstr("hunter2")));
  EXPECT_THAT(result.out, HasSubstr("ETCDCTL_USER=ann\n"));
}

TEST_F(Node, AKilledLauncherLeavesNoProcessAndNoFolder) {
  Process& node = Start("--nproc-per-node 2", R"(mkdir $PADDLE_LOG_DIR/$RANK
    ln -s $PWD $PADDLE_LOG_DIR/$RANK/link; echo $PADDLE_LOG_DIR > folder
    (setsid sleep 600 & echo $! > daemon.$RANK); hold)");
  const int processes[] = {Holder(1, 0), Holder(1, 1), AwaitPid(dir_ / "daemon.1")};
  const std::string folder = Lines(ReadFile(dir_ / "folder")).at(0);
  ASSERT_TRUE(std::filesystem::exists(folder));
  node.Signal(SIGKILL);
  for (const int process : processes) EXPECT_TRUE(Ends(process));
  EXPECT_TRUE(Eventually([&] { return !std::filesystem::exists(folder); }));
  EXPECT_TRUE(std::filesystem::exists(dir_ / "folder")) << "the link was followed";
}

TEST_F(Node, AWorkerWhoseGuardIsKilledHasFailed) {
  Process& node = Start("--max-restarts 0", "echo $PPID > guard; hold");
  const int worker = Holder(1, 0), guard = AwaitPid(dir_ / "guard");
  EXPECT_STREQ(ReadFile("/proc/" + std::to_string(guard) + "/cmdline").c_str(), "guard");
  kill(guard, SIGKILL);
  EXPECT_EQ(node.Wait(), 137);
  EXPECT_TRUE(Ends(worker));
}

TEST_F(Node, AWorkerThatOutlivesSigkillDoesNotHoldUpAKill) {
  Launcher launcher =
      Launcher::Create(MakeMemoryStore(),
                       {.node = {.job = "j"},
                        .argv = {"sh", "-c", "echo $$ > " + dir_ / "pid" + "; exec sleep 600"}})
          .value();
  auto result = std::async([&] { return launcher.Run(); });
  const Unreapable stuck(AwaitPid(dir_ / "pid"));
  launcher.Kill();
  EXPECT_THAT(result.get().status().ToString(), HasSubstr("in spite of SIGKILL"));
}

TEST_F(Node, RunningOutOfSomethingIsAnErrorThatNamesIt) {
  const Words argv = Command("--nproc-per-node 128 --max-restarts 0", "sleep 1");
  Process& descriptors = StartIn("ulimit -n 200; exec \"$@\"", argv);
  EXPECT_EQ(descriptors.Wait(), 126);
  EXPECT_THAT(descriptors.err(), HasSubstr("ulimit -n"));
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // They map terabytes.
  EXPECT_EQ(StartIn("ulimit -v 1500000; exec \"$@\"", argv).Wait(), 0);
#endif
}

TEST_F(Node, HundredsOfWorkersTakeNoMoreThreadsThanOneAndStopInOneGracePeriod) {
  const auto threads = [&](int workers) {
    const std::string flags = "--preemption-grace 2s --nproc-per-node " + std::to_string(workers);
    Process& node = Start(flags, "trap '' TERM; echo up; exec sleep 600");
    EXPECT_TRUE(
        Eventually([&] { return std::ssize(Lines(node.out())) == workers; }, 3 * kPatience));
    const auto count = std::distance(
        std::filesystem::directory_iterator("/proc/" + std::to_string(node.pid()) + "/task"), {});
    node.Signal(SIGTERM);
    EXPECT_EQ(node.Wait(), 143);  // One after another, they would take 17 minutes.
    return count;
  };
  EXPECT_LE(threads(512), threads(1) + 1);  // One thread starts only if a join is slow.
}

TEST_F(Node, TellsItsEventsToAProgram) {
  using Kind = LaunchEvent::Kind;
  std::vector<std::tuple<Kind, std::int64_t, int>> events;
  const auto note = [&](const LaunchEvent& event) {
    events.emplace_back(event.kind, event.generation, event.exit.code);
  };
  Launcher launcher = Launcher::Create(MakeMemoryStore(),
                                       {.node = {.job = "j"},
                                        .argv = {"sh", "-c", "exit $((6 - 3 * MUSTER_GENERATION))"},
                                        .on_event = note})
                          .value();
  EXPECT_EQ(launcher.Run()->exit_code, 0);
  using testing::FieldsAre;
  EXPECT_THAT(events,
              ElementsAre(FieldsAre(Kind::kJoined, 1, 0), FieldsAre(Kind::kWorkerStarted, 1, 0),
                          FieldsAre(Kind::kWorkerEnded, 1, 3), FieldsAre(Kind::kRestart, 1, 3),
                          FieldsAre(Kind::kCause, 1, 0), FieldsAre(Kind::kJoined, 2, 0),
                          FieldsAre(Kind::kWorkerStarted, 2, 0),
                          FieldsAre(Kind::kWorkerEnded, 2, 0), FieldsAre(Kind::kJobEnded, 2, 0)));
}

}  // namespace
}  // namespace muster::test
