// Workers' input and output behave as they would with no launcher.
#include <csignal>
#include <filesystem>

#include "nodes.h"

namespace muster::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Streams : public NodesTest {
 protected:
  // Runs the launcher as "$@" in a shell line, in the test's folder.
  Process& In(const std::string& line, const std::string& flags, const std::string& worker) {
    return StartIn("cd " + dir_.path() + "; " + line, Command(flags, worker));
  }
  std::string Read(const char* name) const { return ReadFile(dir_ / name); }
};

TEST_F(Streams, ARestartedWorkerReadsTheSameScript) {
  EXPECT_EQ(In("echo 'exit 7' | \"$@\"", "", "exec bash").Wait(), 7);
}

TEST_F(Streams, EveryWorkerOfEveryGenerationReadsAllOfAFileAPipeOrASocket) {
  const std::string socket = R"(python3 -c 'import socket, subprocess, sys
ours, theirs = socket.socketpair()
run = subprocess.Popen(sys.argv[1:], stdin=theirs)
ours.sendall(open("data", "rb").read()); ours.close(); sys.exit(run.wait())' "$@")";
  for (const std::string& line :
       {std::string("\"$@\" < data"), std::string("cat data | \"$@\""), socket}) {
    Process& node = In("seq 100000 > data; rm -f read.*; " + line, "--nproc-per-node 2 --prefix=",
                       "cmp - data && echo $G; touch read.$G.$RANK; await read.$G.0; "
                       "await read.$G.1; [ $G = 2 ]");
    EXPECT_EQ(node.Wait(), 0) << line;
    EXPECT_THAT(Lines(node.out()), ElementsAre("1", "1", "2", "2")) << line;
  }
}

TEST_F(Streams, AFileIsReadFromWhereTheShellLeftIt) {
  Process& node = In("seq 3 > data; { read -r header; \"$@\"; } < data", "--prefix=", "cat");
  EXPECT_EQ(node.Wait(), 0);
  EXPECT_EQ(node.out(), "2\n3\n");
}

TEST_F(Streams, WhatNoWorkerReadsStaysInThePipe) {
  Process& idle = In("seq 3 | while read -r n; do \"$@\"; echo $n; done", "", "true");
  EXPECT_EQ(idle.Wait(), 0);
  EXPECT_EQ(idle.out(), "1\n2\n3\n");
  Process& modest = In("seq 3 | { \"$@\"; cat; }", "--nproc-per-node 2", "read -r n");
  EXPECT_EQ(modest.Wait(), 0);
  EXPECT_EQ(modest.out(), "2\n3\n");
}

TEST_F(Streams, InputThatNeverEndsHoldsUpNothing) {
  EXPECT_EQ(In("mkfifo silent; \"$@\" <> silent", "", "true").Wait(), 0);
  Process& node = In("\"$@\" < <(yes)", "--prefix=", "head -n 2");
  EXPECT_EQ(node.Wait(), 0);
  EXPECT_EQ(node.out(), "y\ny\n");
}

TEST_F(Streams, APipePastTheLimitCanBeReadOnceAndIsThenRefused) {
  const std::string line = "head -c 65M /dev/zero | \"$@\"";
  Process& again = In(line, "--prefix= --max-restarts 1", "wc -c; exit 3");
  EXPECT_EQ(again.Wait(2 * kPatience), 3);
  EXPECT_EQ(again.out(), "68157440\n");
  EXPECT_THAT(again.err(), HasSubstr("only the last 64 MiB"));

  Process& late = In(line, "--nproc-per-node 2 --max-restarts 0",
                     "[ $RANK = 0 ] || await counted; wc -c; touch counted");
  EXPECT_EQ(late.Wait(2 * kPatience), 74);
  EXPECT_EQ(late.out(), "[rank 0] 68157440\n");
  EXPECT_THAT(late.err(), HasSubstr("first failure: rank 1"));
}

TEST_F(Streams, TheHelpersOfAWorkerThatSucceededFinish) {
  Process& node =
      In("\"$@\"", "", "exec bash -c 'exec > >(sleep 0.5; tee t.log) 2>&1; echo final'");
  EXPECT_EQ(node.Wait(), 0);
  EXPECT_EQ(node.out(), "[rank 0] final\n");
  EXPECT_EQ(Read("t.log"), "final\n");
}

TEST_F(Streams, ThoseThatOutlastTheGracePeriodAreKilledWithAWarning) {
  Process& node = In("\"$@\"", "--grace-period 200ms", "setsid sleep 600 & echo $! > daemon");
  EXPECT_EQ(node.Wait(), 0);
  EXPECT_FALSE(IsAlive(AwaitPid(dir_ / "daemon")));
  EXPECT_THAT(node.err(), HasSubstr("still running after the grace period"));
}

TEST_F(Streams, ASlowReaderLosesNoLineAndHoldsUpNoHeartbeat) {
  // It sleeps through several TTLs, and past the grace period of a helper that has much to write.
  Process& node =
      In("\"$@\" | { sleep 12; wc -l; }", "--ttl 4 --grace-period 5s --nproc-per-node 2",
         "echo $G >> runs; if [ $RANK = 0 ]; then seq 300000; else seq 300000 & fi");
  EXPECT_EQ(node.Wait(), 0);
  EXPECT_EQ(node.out(), "600000\n");
  EXPECT_EQ(Read("runs"), "1\n1\n");
}

TEST_F(Streams, TheExitWaitsForAReaderButASignalEndsThat) {
  Process& node = In("mkfifo unread; exec \"$@\" 1<> unread", "--log-level debug", "seq 30000");
  ASSERT_TRUE(node.WaitForErr("the job has completed"));
  node.Signal(SIGTERM);
  EXPECT_EQ(node.Wait(), 74);
}

TEST_F(Streams, AReaderThatGoesAwayEndsTheNode) {
  Process& node = In("\"$@\" | head -n 1", "--log-level warning", "exec yes");
  EXPECT_EQ(node.Wait(), 141);
  EXPECT_EQ(node.out(), "[rank 0] y\n");
  EXPECT_EQ(node.err(), "");
}

TEST_F(Streams, LostOutputIsNotSuccess) {
  Process& full = In("\"$@\" > /dev/full", "", "echo x; touch finished");
  EXPECT_EQ(full.Wait(), 74);
  EXPECT_THAT(full.err(), HasSubstr("cannot write to stdout: No space left"));
  EXPECT_TRUE(std::filesystem::exists(dir_ / "finished"));
  EXPECT_EQ(In("\"$@\" >&- 2>&-", "", "echo x").Wait(), 74);
  EXPECT_EQ(In("\"$@\" >&- 2>&-", "", "true").Wait(), 0);
  EXPECT_EQ(In("\"$@\" > /dev/full", "--max-restarts 0", "echo x; exit 7").Wait(), 7);

  Process& limited = In("(ulimit -f 8; \"$@\") | tail -n 1", "--log-dir logs", "seq 300000");
  EXPECT_EQ(limited.Wait(), 74);
  EXPECT_EQ(limited.out(), "[rank 0] 300000\n");
  EXPECT_THAT(limited.err(), HasSubstr("rank-0.stdout.log\": File too large"));
}

TEST_F(Streams, ALoneWorkerWithNoPrefixIsPassedOnByteForByte) {
  Process& node = In("\"$@\"", "--prefix=", R"(printf 'a\r\nb\r\0c')");
  EXPECT_EQ(node.Wait(), 0);
  EXPECT_EQ(node.out(), std::string("a\r\nb\r\0c", 7));
}

TEST_F(Streams, ThePrefixStaysText) {
  Process& node = In("\"$@\"", "--prefix ${role_name}\n: --role \x1b[2J", "echo hi");
  node.Wait();
  EXPECT_THAT(node.out() + node.err(), testing::Not(HasSubstr("\x1b")));
  Process& prefixed = In("\"$@\"", "--prefix \x1b[2J\n:", "echo hi");
  EXPECT_EQ(prefixed.Wait(), 0);
  EXPECT_EQ(prefixed.out(), "\\x1b[2J\\x0a:hi\n");
}

}  // namespace
}  // namespace muster::test
