// Workers of two generations never run at once.
#include <algorithm>
#include <csignal>
#include <list>
#include <random>
#include <thread>

#include "absl/strings/str_cat.h"
#include "muster/connect.h"
#include "muster/job.h"
#include "nodes.h"
#include "support/etcd_cluster.h"
#include "support/relay.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

// Appends its generation to "lines" every 10 ms, from a session of its own and deaf to TERM.
constexpr const char* kAppender = R"(setsid bash -c 'trap "" TERM HUP; echo $$ > pid.$0.$RANK
    exec 3<> <(:); until [ -e go ]; do echo $0 >> lines; read -t 0.01 -u 3; done; true' $G; true)";

class Fencing : public NodesTest {
 protected:
  // Each node has a link of its own to the store.
  Process& Join(const std::string& name, const std::string& flags) {
    const Relay& link = links_.emplace_back(etcd_.endpoint());
    return Start(absl::StrCat("--master etcd://", link.endpoint(), " --job j --host 127.0.0.1 ",
                              "--grace-period 100ms --name ", name, " ", flags),
                 kAppender);
  }
  Relay& Link(int node) { return *std::next(links_.begin(), node); }
  JobStatus Status() const { return GetJobStatus(store_, "j").value_or(JobStatus{}); }

  std::vector<int> Generations() const {
    std::vector<int> generations;
    for (const std::string& line : Lines(ReadFile(dir_ / "lines"))) {
      generations.push_back(std::stoi(line));
    }
    return generations;
  }
  bool Overlapped() const { return !std::ranges::is_sorted(Generations()); }
  bool WritesMore(int generation) const {
    const auto count = [&] { return std::ranges::count(Generations(), generation); };
    return Eventually([&, before = count()] { return count() > before + 20; });
  }

  // Nodes a and b, of which a has rank 0, and a spare. Returns a's worker.
  int StartTwoAndASpare(const std::string& flags) {
    for (const char* name : {"a", "b"}) Join(name, "--nnodes 2 " + flags);
    Holder(1, 1);
    Join("spare", "--nnodes 2 " + flags);
    EXPECT_TRUE(Eventually([&] { return Status().waiting.size() == 1; }));
    return Holder(1, 0);
  }

  EtcdCluster etcd_;
  Store store_ = Connect(etcd_.url()).value();
  std::list<Relay> links_;
};

TEST_F(Fencing, ANodeThatIsCutOffIsPausedBeforeItsSuccessorStartsAndNeverRunsAgain) {
  const int stale = StartTwoAndASpare("--ttl 3");
  Link(0).Stall();
  Holder(2, 0);
  EXPECT_EQ(StateOf(stale), 'T');
  EXPECT_TRUE(nodes_[0]->WaitForErr("its workers are paused"));
  Link(0).Heal();
  EXPECT_TRUE(Ends(stale));
  EXPECT_TRUE(WritesMore(2));
  EXPECT_FALSE(Overlapped());
}

TEST_F(Fencing, SoIsANodeWhoseLauncherIsFrozen) {
  const int stale = StartTwoAndASpare("--ttl 3");
  nodes_[0]->Signal(SIGSTOP);
  Holder(2, 0);
  EXPECT_EQ(StateOf(stale), 'T');
  nodes_[0]->Signal(SIGKILL);
  EXPECT_TRUE(Ends(stale));
  EXPECT_TRUE(WritesMore(2));
  EXPECT_FALSE(Overlapped());
}

TEST_F(Fencing, WithRunInDoubtTheyOverlap) {
  StartTwoAndASpare("--ttl 3 --run-in-doubt");
  Link(0).Stall();
  EXPECT_TRUE(Eventually([&] { return Overlapped(); }));
}

TEST_F(Fencing, AnOutageOfTheStoreCostsNoRestart) {
  const int worker = StartTwoAndASpare("--ttl 4");
  etcd_.Kill();
  ASSERT_TRUE(Eventually([&] { return StateOf(worker) == 'T' && StateOf(Holder(1, 1)) == 'T'; }));
  etcd_.Start();
  EXPECT_TRUE(WritesMore(1));
  Touch("go");
  for (const auto& node : nodes_) EXPECT_EQ(node->Wait(), 0);
  EXPECT_EQ(Status().generation, 1);
  EXPECT_THAT(nodes_[0]->err(), HasSubstr("its workers go on"));
}

TEST_F(Fencing, ANamesakeWaitsForTheWorkersOfAFrozenLauncher) {
  Process& older = Join("a", "--ttl 4");
  const int stale = Holder(1, 0);
  older.Signal(SIGSTOP);
  Join("a", "--ttl 2");
  Holder(2, 0);
  EXPECT_EQ(StateOf(stale), 'T');
  older.Signal(SIGCONT);
  EXPECT_EQ(older.Wait(), 2);
  EXPECT_FALSE(Overlapped());
}

TEST_F(Fencing, ButNotForThoseOfOneThatIsDead) {
  Process& older = Join("a", "--ttl 10m");
  const int stale = Holder(1, 0);
  older.Signal(SIGKILL);
  Join("a", "--ttl 10m");
  Holder(2, 0);
  EXPECT_FALSE(IsAlive(stale));
}

TEST_F(Fencing, ANewRunWaitsForTheWorkersOfOneThatWasStopped) {
  Process& older = Join("a", "--grace-period 2s");
  Holder(1, 0);
  ASSERT_TRUE(StopJob(store_, "j").ok());
  Join("b", "");
  EXPECT_EQ(older.Wait(), 1);
  EXPECT_TRUE(WritesMore(2));
  EXPECT_FALSE(Overlapped());
}

TEST_F(NodesTest, ALoneNodeThatWasSuspendedGoesOnWhereItWas) {
  Process& node = Start("--ttl 1", "hold; echo $G");
  const int worker = Holder(1, 0);
  node.Signal(SIGSTOP);
  ASSERT_TRUE(Eventually([&] { return StateOf(worker) == 'T'; }));
  std::this_thread::sleep_for(2s);  // The length of the fault: the lease runs out meanwhile.
  node.Signal(SIGCONT);
  Touch("go");
  EXPECT_EQ(node.Wait(), 0);
  EXPECT_EQ(node.out(), "[rank 0] 1\n");
}

class FencingUnderFaults : public Fencing, public testing::WithParamInterface<int> {};

// Eight seeds of 25 faults each.
TEST_P(FencingUnderFaults, NoLineOfAnOlderGenerationFollowsANewerOnes) {
  constexpr int kNodes = 4, kFaults = 25;
  for (const char* name : {"a", "b", "c", "d"}) Join(name, "--nnodes 3 --ttl 1");
  ASSERT_TRUE(Eventually([&] { return !Generations().empty(); }));
  bool store_down = false;
  const auto heal = [&] {
    for (int node = 0; node < kNodes; ++node) Link(node).Heal(), nodes_[node]->Signal(SIGCONT);
    if (std::exchange(store_down, false)) etcd_.Start();
  };
  std::mt19937 random(GetParam());
  const auto last_up_to = [&](int millis) { std::this_thread::sleep_for(random() % millis * 1ms); };
  for (int fault = 0; fault < kFaults; ++fault) {
    const int node = static_cast<int>(random() % kNodes);
    const auto kind = random() % 5;
    if (kind < 2) Link(node).Stall();
    if (kind == 2 || kind == 3) nodes_[node]->Signal(SIGSTOP);
    if (kind == 4 && !std::exchange(store_down, true)) etcd_.Kill();
    last_up_to(2'500);  // From well within the TTL to well past it.
    if (random() % 4 == 0) continue;
    heal();
    last_up_to(400);
  }
  heal();
  const std::size_t lines = Generations().size();
  ASSERT_TRUE(Eventually([&] { return Generations().size() > lines + 100; }));
  Touch("go");
  for (const auto& node : nodes_) EXPECT_EQ(node->Wait(), 0);
  EXPECT_FALSE(Overlapped());
  EXPECT_GT(Generations().back(), 2) << "the faults replaced no node";
  std::cout << Generations().size() << " lines in " << Generations().back() << " generations\n";
}

INSTANTIATE_TEST_SUITE_P(Seed, FencingUnderFaults, testing::Range(0, 8));

}  // namespace
}  // namespace muster::test
