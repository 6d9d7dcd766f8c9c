// Which launcher hosts the embedded master, and what its workers find on that port.
#include <csignal>
#include <set>

#include "http/machines.h"
#include "nodes.h"
#include "support/port.h"

namespace muster::test {
namespace {

using testing::HasSubstr;

// Adds 1 to a key of the TCPStore at MASTER_ADDR:MASTER_PORT, and prints the sum.
constexpr const char* kAddToStore = R"(python3 -Sc '
import os, socket, struct
store = socket.create_connection((os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]))
store.sendall(struct.pack("=BI", 0, 0x3C85F7CE) + struct.pack("=BQ1sq", 4, 1, b"k", 1))
print("sum", *struct.unpack("=q", store.recv(8, socket.MSG_WAITALL)))')";

class Hosting : public NodesTest {
 protected:
  std::string Static(int rank) const {
    return "--nnodes 2 --ttl 3 --host 127.0.0.1 --token-file " + token_ +
           " --master-addr 127.0.0.1 --master-port " + number_ + " --node-rank " +
           std::to_string(rank);
  }

  const Port port_;
  const std::string number_ = std::to_string(port_.number());
  const std::string token_ = dir_.Write("token", "t");
};

// Told by its rank, a node listens on every address, so these tests have a network of their own.
TEST_F(Hosting, WorkersFindAnEmptyStoreOnTheMastersPortInEveryGeneration) {
  if (RanInOwnNetwork()) return;
  const std::string worker = std::string("[ $RANK = 1 ] && await done.$G; ") + kAddToStore +
                             "; echo $G $MASTER_PORT $TORCHELASTIC_USE_AGENT_STORE; touch done.$G; "
                             "[ $G = 2 ] || { [ $RANK = 0 ] && await never; exit 1; }";
  Process &second = Start(Static(1), worker), &first = Start(Static(0), worker);
  EXPECT_EQ(first.Wait(), 0);
  EXPECT_EQ(second.Wait(), 0);
  EXPECT_THAT(Lines(second.out()),
              testing::ElementsAre("[rank 1] sum 2", "[rank 1] 1 " + number_ + " True",
                                   "[rank 1] sum 2", "[rank 1] 2 " + number_ + " True"));
  EXPECT_THAT(first.err(), HasSubstr("hosting"));
}

TEST_F(Hosting, ALoneNodeLeavesThePortToItsWorker) {
  Process& node = Start("--master-port " + number_,
                        "echo $MASTER_ADDR $MASTER_PORT $TORCHELASTIC_USE_AGENT_STORE");
  EXPECT_EQ(node.Wait(), 0);
  EXPECT_EQ(node.out(), "[rank 0] 127.0.0.1 " + number_ + " False\n");
}

TEST_F(Hosting, RankZeroOrIsHostHostsWhateverItCallsItself) {
  if (RanInOwnNetwork()) return;
  const std::string common = "--nnodes 2 --host 10.9.8.7 --token-file " + token_ + " ";
  // Nothing has the last address, as if it were a Service's.
  for (const std::string own : {"0.0.0.0", "localhost", "10.9.8.99"}) {
    for (const std::string flags : {"--node-rank 0 --master-addr ",
                                    "--rdzv-backend c10d --rdzv-conf is_host=1 --rdzv-endpoint "}) {
      Process& host = Start(common + flags + own + ":29500", "true");
      Process& other = Start(common + "--master-addr 10.9.8.7 --node-rank 1", "true");
      EXPECT_EQ(host.Wait(), 0) << flags << own;
      EXPECT_EQ(other.Wait(), 0) << flags << own;
    }
  }
}

TEST_F(Hosting, ALauncherLeavesTheUrlOfAServerToThatServer) {
  Process& node = Start("--job j --master http://" + port_.address(), "true");
  ASSERT_TRUE(node.WaitForErr("cannot reach"));
  Process& server = Start(Words{MUSTER_CLI_PATH, "serve", "--listen", port_.address()});
  EXPECT_EQ(node.Wait(), 0);
  EXPECT_TRUE(server.Running());
}

TEST_F(Hosting, WhenTheHostIsGoneTheOthersSayWhatWouldSurviveThat) {
  if (RanInOwnNetwork()) return;
  for (const int signal : {SIGTERM, SIGKILL}) {
    Process &host = Start(Static(0), "await go"), &other = Start(Static(1), "echo up; await go");
    ASSERT_TRUE(other.WaitForOut("up"));
    host.Signal(signal);
    EXPECT_EQ(other.Wait(), 69);
    EXPECT_THAT(other.err(), HasSubstr("use etcd or `muster serve`"));
    EXPECT_EQ(host.Wait(), 128 + signal);
  }
}

TEST_F(Hosting, WaitLearnsTheEndBeforeTheHostExitsAndGivesUpOnOneThatDies) {
  for (const bool dies : {false, true}) {
    Process& host = Start("--job j --max-restarts 0 --master " + port_.address(),
                          dies ? "echo up; await never" : "echo up; await go; exit 7");
    ASSERT_TRUE(host.WaitForOut("up"));
    Process& waiter = Start(Words{MUSTER_CLI_PATH, "wait", "j", "--master", port_.address(),
                                  dies ? "--outage-limit=1s" : "--outage-limit=1m"});
    ASSERT_TRUE(waiter.WaitForErr("waiting for"));
    dies ? host.Signal(SIGKILL) : Touch("go");
    EXPECT_EQ(waiter.Wait(), dies ? 69 : 7);
    EXPECT_EQ(host.Wait(), dies ? 137 : 7);
  }
}

TEST_F(Hosting, WatchingAJobDoesNotKeepItsHostAlive) {
  Process& host = Start("--job j --master " + port_.address(), "echo up; await go");
  ASSERT_TRUE(host.WaitForOut("up"));
  Process& watcher =
      Start(Words{MUSTER_CLI_PATH, "status", "j", "--watch", "--master", port_.address()});
  ASSERT_TRUE(watcher.WaitForOut("running"));
  Touch("go");
  EXPECT_EQ(host.Wait(), 0);
  EXPECT_EQ(watcher.Wait(), 0);
  EXPECT_THAT(watcher.out(), HasSubstr("completed"));
}

// Each node goes on to its next line as soon as it can, as in a batch script.
TEST_F(Hosting, ConsecutiveJobsWithOneIdEachRunWholeAndHaveTheirOwnResult) {
  if (RanInOwnNetwork()) return;
  for (const bool elastic : {false, true}) {
    std::vector<Process*> nodes;
    for (int rank = 0; rank < 2; ++rank) {
      const std::string flags =
          elastic ? "--job j --nnodes 1:2 --last-call 1m --master " + port_.address()
                  : Static(rank);
      nodes.push_back(
          &StartIn(R"(for code in 0 7 0 0; do CODE=$code "$@"; echo $?; done)",
                   Command(flags + " --max-restarts 0", "[ $WORLD_SIZE.$G = 2.1 ] && exit $CODE")));
    }
    for (Process* node : nodes) {
      EXPECT_EQ(node->Wait(), 0);
      EXPECT_EQ(node->out(), "0\n7\n0\n0\n");
    }
  }
}

TEST_F(Hosting, ANodeThatWasToldToStopCanBeReplaced) {
  const std::string flags = "--nnodes 2 --master " + port_.address();
  const std::string worker = "echo up; [ $G = 2 ] || await never";
  Process& host = Start(flags, worker);
  ASSERT_TRUE(host.WaitForErr("hosting"));
  Process& guest = Start(flags, worker);
  ASSERT_TRUE(guest.WaitForOut("up"));
  guest.Signal(SIGTERM);
  EXPECT_EQ(guest.Wait(), 143);
  EXPECT_EQ(Start(flags, worker).Wait(), 0);
  EXPECT_EQ(host.Wait(), 0);
}

TEST_F(Hosting, JobsWithDifferentIdsShareAnEndpoint) {
  const std::string flags =
      "--nnodes 2 --host 127.0.0.1 --rdzv-backend c10d --rdzv-endpoint " + port_.address();
  std::set<std::string> ports;
  std::vector<Process*> nodes;
  for (const std::string job : {"a", "b"}) {
    for (int node = 0; node < 2; ++node) {
      nodes.push_back(
          &Start(flags + " --prefix= --rdzv-id " + job, "echo $MASTER_PORT; await " + job));
    }
    ASSERT_TRUE(nodes.back()->WaitForOut("\n"));
    ports.insert(nodes.back()->out());
  }
  EXPECT_EQ(ports.size(), 2);
  Touch("a");
  ASSERT_TRUE(Eventually([&] { return !nodes[0]->Running() || !nodes[1]->Running(); }));
  Touch("b");
  for (Process* node : nodes) EXPECT_EQ(node->Wait(), 0);
}

}  // namespace
}  // namespace muster::test
