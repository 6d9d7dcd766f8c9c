// One round of a job of a fixed size.
#include <mutex>
#include <random>

#include "job_fixture.h"

namespace muster::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

MUSTER_JOB_SUITE(Joining);

TEST_P(Joining, OneNodeNeedsNoWaiting) {
  const Round round = Add("only").Start({.value = std::string("\0\xff", 2)}).Await();
  EXPECT_EQ(round.generation, 1);
  EXPECT_THAT(round.peers, ElementsAre(Peer{"only", 0, std::string("\0\xff", 2)}));
}

TEST_P(Joining, OrdersNaturallyAndAllowsEqualValues) {
  SetSize(4);
  for (const char* name : {"n70", "n8", "n66", "n7"}) Add(name).Start({.value = "same"});
  EXPECT_THAT(Await({"n7", "n66", "n8", "n70"}), ElementsAre("n7", "n8", "n66", "n70"));
  for (const Peer& peer : node("n7").round.peers) EXPECT_EQ(peer.value, "same");
}

TEST_P(Joining, HonoursRequestedRanks) {
  SetSize(3);
  Add("a").Start({.rank = 2});
  Add("b").Start();
  Add("c").Start({.rank = 0});
  EXPECT_THAT(Await({"a", "b", "c"}), ElementsAre("c", "b", "a"));
}

TEST_P(Joining, OrdersByNumericAddress) {
  SetSize(4);
  options_.order = RankOrder::kAddress;
  const std::map<std::string, std::string> addresses = {
      {"a", "[2001:db8::1]:80"}, {"b", "10.0.0.100"}, {"c", "10.0.0.9:6070"}, {"d", "9.1.1.1"}};
  for (const auto& [name, address] : addresses) {
    options_.address = address;
    Add(name).Start();
  }
  EXPECT_THAT(Await({"a", "b", "c", "d"}), ElementsAre("d", "c", "b", "a"));
}

TEST_P(Joining, TheStoresHostIsRankZero) {
  SetSize(3);
  options_.hosts_store = true;
  Add("z");
  options_.hosts_store = false;
  EXPECT_THAT(Sync({"a", "b", "z"}), ElementsAre("z", "a", "b"));
}

TEST_P(Joining, DefaultNamesLetNodesShareAMachine) {
  SetSize(2);
  TestNode first(store(), options_);
  TestNode second(store(), options_);
  first.Start();
  second.Start();
  EXPECT_NE(second.Await().rank, first.Await().rank);
  std::string host(256, '\0');
  ASSERT_EQ(gethostname(host.data(), host.size() - 1), 0);
  EXPECT_TRUE(first.master.name().starts_with(host.c_str()));
}

TEST_P(Joining, ARankAskedForTwiceNamesBothNodes) {
  SetSize(3);
  Add("bystander").Start({.rank = 0});
  AwaitWaiting({"bystander"});
  Add("x").Start({.rank = 1});
  Add("y").Start({.rank = 1});
  for (const char* name : {"x", "y", "bystander"}) {
    EXPECT_THAT(node(name).Result(),
                FailsAs(absl::IsInvalidArgument, "rank 1 is asked for more than once: by x, y"));
  }
  EXPECT_THAT(Keys("m/"), IsEmpty());
  EXPECT_THAT(Sync({"x", "y", "bystander"}), ElementsAre("bystander", "x", "y"));
}

TEST_P(Joining, ARankOutOfRangeNamesTheNode) {
  SetSize(2);
  EXPECT_THAT(Add("x").Start({.rank = 2}).Result(),
              FailsAs(absl::IsInvalidArgument, "x asks for rank 2"));
  EXPECT_THAT(node("x").Start({.rank = -1}).Result(), FailsAs(absl::IsInvalidArgument, "rank -1"));
}

TEST_P(Joining, NodesThatDisagreeAboutTheSizeAreNamed) {
  SetSize(2);
  Add("a").Start();
  SetSize(2, 3);
  Add("b").Start();
  for (const char* name : {"a", "b"}) {
    EXPECT_THAT(node(name).Result(),
                FailsAs(absl::IsInvalidArgument, "2 nodes for a, but 2:3 nodes for b"));
  }
}

TEST_P(Joining, AStrayNodeDoesNotDisturbARunningJob) {
  SetSize(2, 3);
  options_.last_call = 0s;
  Sync({"a", "b"});
  SetSize(5);
  EXPECT_THAT(Add("stray").Start().Result(),
              FailsAs(absl::IsInvalidArgument, "2:3 nodes for a, b, but 5 nodes for stray"));
  EXPECT_EQ(Status().state, JobState::kRunning);
  EXPECT_EQ(Status().generation, 1);
}

TEST_P(Joining, TheDeadlineSaysWhoCameAndWhoIsMissing) {
  SetSize(4);
  options_.expected = {"n1", "n2", "n3", "n4"};
  Add("n1").Start();
  Add("n4").Start();
  AwaitWaiting({"n1", "n4"});
  const auto result = Add("n2").Start({.call = {.timeout = 2s}}).Result();
  EXPECT_THAT(result, FailsAs(absl::IsDeadlineExceeded, "3/4, missing n3; present: n1, n2, n4"));
  EXPECT_FALSE(IsUnreachable(result.status()));
  EXPECT_THAT(Status().waiting, ElementsAre("n1", "n4"));
  EXPECT_EQ(Status().restarts, 0);
}

TEST_P(Joining, ALargeJobsDeadlineUsesTheCoordinatorsCount) {
  SetSize(1000);
  Add("a").Start({.rank = 0});
  AwaitWaiting({"a"});
  EXPECT_THAT(Add("b").Start({.rank = 2, .call = {.timeout = 3s}}).Result(),
              FailsAs(absl::IsDeadlineExceeded, "2/1000, missing rank 1, rank 3, rank 4"));
}

// Keeps what a progress callback was last told.
class ProgressLog {
 public:
  SyncOptions Options(SyncOptions options = {}) {
    options.on_progress = [this](const Progress& progress) {
      const std::lock_guard lock(mutex_);
      last_ = ToString(progress);
    };
    return options;
  }
  std::string Await(const std::string& text) {
    std::string last;
    std::ignore = Eventually([&] {
      const std::lock_guard lock(mutex_);
      return (last = last_) == text;
    });
    return last;
  }

 private:
  std::mutex mutex_;
  std::string last_;
};

#define EXPECT_PROGRESS(log, text) EXPECT_EQ((log).Await(text), text)

TEST_P(Joining, ProgressNamesTheAbsenteeFromExpectedNames) {
  SetSize(3);
  Add("node016").Start();
  AwaitWaiting({"node016"});
  options_.expected = {"node016", "node017", "node018"};
  ProgressLog log;
  Add("node018").Start(log.Options());
  EXPECT_PROGRESS(log, "2/3, missing node017");
  node("node016").stop.request_stop();
  EXPECT_PROGRESS(log, "1/3, missing node017; gone: node016");
  Disconnect();
}

TEST_P(Joining, ProgressNamesTheAbsenteeFromRanksAndFromTheLastRound) {
  SetSize(3);
  ProgressLog log;
  Add("a").Start(log.Options({.rank = 0}));
  Add("c").Start({.rank = 2});
  EXPECT_PROGRESS(log, "2/3, missing rank 1");
  Add("b").Start({.rank = 1});
  Await({"a", "b", "c"});

  Add("spare").Start(log.Options());
  EXPECT_PROGRESS(log, "3/3 are running, and this node is waiting for a place");
  nodes_.erase("spare");
  Kill("b");
  node("a").Start(log.Options());
  node("c").Start();
  EXPECT_PROGRESS(log, "2/3, missing b");
  Disconnect();
}

TEST_P(Joining, AStopWithdrawsTheNode) {
  SetSize(2);
  Add("a").Start();
  AwaitWaiting({"a"});
  EXPECT_THAT(node("a").master.SyncPeers(), FailsAs(absl::IsFailedPrecondition, "under way"));
  node("a").stop.request_stop();
  EXPECT_THAT(node("a").Result(), FailsAs(absl::IsCancelled, "stop"));
  EXPECT_THAT(Keys("m/"), IsEmpty());
  EXPECT_THAT(Sync({"b", "c"}), ElementsAre("b", "c"));
}

TEST_P(Joining, LeavingOrClosingTheStoreEndsAWait) {
  SetSize(3);
  const Store own = Connect();
  Add("a").Start();
  Add("b", own).Start();
  AwaitWaiting({"a", "b"});
  EXPECT_THAT(node("a").master.Leave(), IsOk());
  EXPECT_THAT(node("a").Result(), FailsAs(absl::IsCancelled, "left"));
  own.Close();
  EXPECT_THAT(node("b").Result(), FailsAs(absl::IsCancelled, "closed"));
}

TEST_P(Joining, ARankOnlyPeerCanReadItsRosterAfterOthersHaveMovedOn) {
  SetSize(2);
  options_.rejoin_timeout = 0s;
  Add("fast").Start({.value = "F"});
  const Round round = Add("slow").Start({.value = "S", .rank_only = true}).Await();
  node("fast").Await();
  EXPECT_EQ(round.rank, 1);
  EXPECT_EQ(round.size, 2);
  EXPECT_THAT(round.peers, IsEmpty());
  for (int i = 0; i < 3; ++i) {
    EXPECT_THAT(node("fast").master.Leave(), IsOk());
    Sync({"fast", "other"});
  }
  EXPECT_THAT(node("slow").master.GetPeers(round).value(),
              ElementsAre(Peer{"fast", 0, "F"}, Peer{"slow", 1, "S"}));
  EXPECT_EQ(Keys("roster/").size(), 2);

  EXPECT_THAT(node("slow").master.Leave(), IsOk());
  Sync({"fast", "other"});
  EXPECT_EQ(Keys("roster/").size(), 1);
  EXPECT_THAT(node("slow").master.GetPeers(round), FailsAs(IsRoundOver, "generation 1"));
}

TEST_P(Joining, NodesThatLeaveAtOnceCanUseTheIdAgainAndAgain) {
  constexpr int kNodes = 8;
  constexpr int kRuns = 10;
  SetSize(kNodes);
  std::vector<std::future<std::vector<std::vector<Peer>>>> nodes;
  for (int i = 0; i < kNodes; ++i) {
    options_.name = "n" + std::to_string(i);
    nodes.push_back(InBackground([store = store(), options = options_] {
      std::vector<std::vector<Peer>> rosters;
      for (int run = 0; run < kRuns; ++run) {
        Master master = Master::Create(store, options).value();
        const SyncOptions sync{.value = std::to_string(run), .call = kPatient};
        rosters.push_back(master.SyncPeers(sync).value().peers);
        EXPECT_THAT(master.Leave(), IsOk());
      }
      return rosters;
    }));
  }
  const auto rosters = nodes[0].get();
  for (int i = 1; i < kNodes; ++i) EXPECT_EQ(nodes[i].get(), rosters);
  for (int run = 0; run < kRuns; ++run) {
    for (const Peer& peer : rosters[run]) EXPECT_EQ(peer.value, std::to_string(run));
  }
}

TEST_P(Joining, ANewSubmissionInheritsNoRestartAndNoFailure) {
  Sync({"a"});
  ASSERT_THAT(node("a").master.ReportFailure(node("a").round, {.exit_code = 7}), IsOk());
  Sync({"a"});
  ASSERT_EQ(Status().restarts, 1);
  ASSERT_THAT(node("a").master.Leave(), IsOk());
  EXPECT_EQ(Status().state, JobState::kAbandoned);

  EXPECT_EQ(Add("a").Start().Await().restarts, 0);
  EXPECT_FALSE(Status().first_failure);
  EXPECT_FALSE(Status().last_failure);
}

TEST_P(Joining, AfterAllHaveVanishedTheIdServesAnotherSize) {
  SetSize(2);
  Sync({"b", "c"});
  const std::vector leases = {LeaseOf("b"), LeaseOf("c")};
  nodes_.clear();
  for (const LeaseId lease : leases) ASSERT_THAT(store().RevokeLease(lease), IsOk());
  EXPECT_EQ(Status().state, JobState::kAbandoned);
  SetSize(3);
  EXPECT_THAT(Sync({"a", "b", "d"}), ElementsAre("a", "b", "d"));
  EXPECT_EQ(node("a").round.generation, 2);
}

TEST_P(Joining, JobsWithRelatedIdsDoNotTouch) {
  const Names ids = {"a1", "a1/m", "a1/x", "a10", "a1%2Fx", "../\xff"};
  std::vector<std::unique_ptr<TestNode>> nodes;
  for (const std::string& id : ids) {
    nodes.push_back(std::make_unique<TestNode>(store(), MasterOptions{.job = id, .name = id}));
    const Round round = nodes.back()->Start().Await();
    EXPECT_EQ(round.generation, 1);
    EXPECT_THAT(NamesOf(round.peers), ElementsAre(id));
  }
  EXPECT_THAT(ListJobs(store()).value(), ::testing::UnorderedElementsAreArray(ids));
}

TEST_P(Joining, ListsTheLivePeers) {
  SetSize(2);
  Add("a").Start({.value = "A"});
  Add("b").Start();
  Await({"a", "b"});
  Add("c").Start({.value = "C"});
  AwaitWaiting({"c"});
  Kill("b");
  EXPECT_THAT(node("a").master.AlivePeers().value(),
              ElementsAre(Peer{"a", 0, "A"}, Peer{"c", -1, "C"}));
}

TEST_P(Joining, HeartbeatsOutliveTheTtlAndTheirEndIsADeath) {
  SetSize(2);
  options_.heartbeat_ttl = 3s;
  Sync({"a", "b"});
  EXPECT_THAT(node("a").master.WaitForChange(node("a").round, {.timeout = 4s}),
              FailsAs(absl::IsDeadlineExceeded, "generation 1"));
  nodes_.erase("b");
  EXPECT_EQ(node("a").NextChange().message, "lost b");
}

TEST_P(Joining, EveryNodeHearsThatTheRosterIsTooLarge) {
  constexpr int kNodes = 26;
  SetSize(kNodes);
  std::mt19937 random(1);
  for (int i = 0; i < kNodes; ++i) {
    std::string noise(64 << 10, '\0');
    for (char& byte : noise) byte = static_cast<char>(random());
    Add(std::to_string(i)).Start({.value = noise});
  }
  for (const auto& [name, node] : nodes_) {
    EXPECT_THAT(node->Result(), FailsAs(absl::IsResourceExhausted, "1.5 MiB"));
  }
}

TEST_P(Joining, RefusesBadOptionsAndNamesTheLimit) {
  const auto refused = [&](const MasterOptions& options, const char* text) {
    EXPECT_THAT(Master::Create(store(), options).status(), FailsAs(absl::IsInvalidArgument, text));
  };
  refused({}, "job id is empty");
  refused({.job = std::string(256, 'j')}, "limit is 255");
  refused({.job = "j", .name = std::string(256, 'n')}, "limit is 255");
  refused({.job = "j", .min_peers = 0}, "at least 1");
  refused({.job = "j", .min_peers = 3, .max_peers = 2}, "above the maximum");
  refused({.job = "j", .max_peers = 32'769}, "32768");
  refused({.job = "j", .heartbeat_ttl = 0s}, "TTL");
  refused({.job = "j", .max_restarts = -1}, "negative");
  refused({.job = "j", .order = RankOrder::kAddress, .address = "node7"}, "\"node7\" is not one");
  EXPECT_THAT(Add("a").Start({.value = std::string((64 << 10) + 1, 'v')}).Result(),
              FailsAs(absl::IsInvalidArgument, "64 KiB"));
  EXPECT_THAT(node("a").master.WaitForChange({.generation = 9}),
              FailsAs(absl::IsInvalidArgument, "never had rank 0 in generation 9"));
}

}  // namespace
}  // namespace muster::test
