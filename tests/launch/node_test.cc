// One node: its workers, signals and output.
#include <csignal>
#include <filesystem>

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
  // The launcher, as "$@" in a shell line.
  Process& StartIn(const std::string& line, Words argv) {
    argv.insert(argv.begin(), {"bash", "-c", "set -o pipefail; " + line, "bash"});
    return Start(argv);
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
    trap 'echo asked by $PPID; exit' TERM; kill -TERM $PPID; hold)"));
  EXPECT_EQ(node.Wait(), 143);
  EXPECT_EQ(node.out(), "[rank 0] asked by 1\n");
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

TEST_F(Node, SurvivesAFullDiskAndAClosedConsole) {
  const Words argv = Command("--log-dir " + dir_ / "logs", "seq 300000");
  Process& limited = StartIn("(ulimit -f 8; \"$@\") | tail -n 1", argv);
  EXPECT_EQ(limited.Wait(), 0);
  EXPECT_EQ(limited.out(), "[rank 0] 300000\n");
  EXPECT_THAT(limited.err(), HasSubstr("rank-0.stdout.log\": File too large"));
  for (const char* line : {"\"$@\" > /dev/full", "\"$@\" 2>&1 | true", "\"$@\" >&- 2>&-"}) {
    EXPECT_EQ(StartIn(line, argv).Wait(), 0) << line;
  }
  EXPECT_THAT(Logs("rank-0.stdout"), testing::Contains(testing::EndsWith("\n300000\n")).Times(3));
}

TEST_F(Node, AStuckConsoleHoldsUpNeitherHeartbeatsNorWorkers) {
  // The shell keeps the FIFO open, and never reads it. Ten seconds are several lease lifetimes.
  Process& node = StartIn("cd " + dir_.path() + "; mkfifo stuck; \"$@\" 1<> stuck",
                          Command("--ttl 4", "seq 1000000; echo done in $G >> result"));
  EXPECT_EQ(node.Wait(), 0);
  EXPECT_EQ(ReadFile(dir_ / "result"), "done in 1\n");
  EXPECT_THAT(node.err(), HasSubstr("stdout has taken nothing"));
}

}  // namespace
}  // namespace muster::test
