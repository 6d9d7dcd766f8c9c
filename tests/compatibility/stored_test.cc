// This version reads what release 99650db stored, and goes on from it. make_snapshot.cc has the
// story. The processes that wrote it count as alive until a test ends their leases.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <list>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "compatibility/snapshot.h"
#include "muster/connect.h"
#include "muster/election.h"
#include "muster/lock.h"
#include "muster/master.h"
#include "muster/parameter_servers.h"
#include "muster/registry.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Optional;

const CallOptions kWait{.timeout = kPatience};
const std::string kJobs = "/muster/v1/jobs/";
const std::string kAccented = "\xc3\xa9 1";

std::vector<std::string> Timeline(const JobStatus& status) {
  std::vector<std::string> lines;
  for (const JobEvent& event : status.events) {
    lines.push_back(absl::StrCat(event.generation, " ", event.kind, " ", event.peer));
  }
  return lines;
}

template <class... Fields>
auto Exited(const Fields&... stored) {
  return FieldsAre(stored..., WorkerFailure::Kind::kExit, Duration(), false, false, "");
}

class Stored : public testing::Test {
 protected:
  Stored() { LoadSnapshot(etcd_, ReadFile(SNAPSHOT_PATH)); }

  // In the order of their creation.
  std::vector<KeyValue> Keys(const std::string& prefix) const {
    return store_.List(KeyRange::Prefix(prefix), {.sort_by = SortBy::kCreateRevision}).value().kvs;
  }

  void Kill(const KeyValue& holder) const { ASSERT_TRUE(store_.RevokeLease(holder.lease).ok()); }

  std::future<Round> Join(const MasterOptions& options) {
    Master& node = nodes_.emplace_back(Master::Create(store_, options).value());
    return std::async(std::launch::async,
                      [&node] { return node.SyncPeers({.value = "new", .call = kWait}).value(); });
  }

  static MasterOptions Trainer(const std::string& name) {
    return {.job = "train/7", .name = name, .min_peers = 2, .max_peers = 3, .max_restarts = 5};
  }

  // Two new nodes form a round with the old spare, and have ranks 0 and 1.
  std::pair<Round, Round> ReplaceTheTrainers() {
    for (const char* name : {"n7", "n66", "%C3%A9%201"}) {
      Kill(Keys(kJobs + "train%2F7/m/" + name).at(0));
    }
    MasterOptions options = Trainer("n7");
    options.last_call = kPatience;
    auto first = Join(options);
    EXPECT_TRUE(Eventually([&] { return !Keys(kJobs + "train%2F7/attendance").empty(); }));
    options.name = "other";
    auto second = Join(options);
    return {first.get(), second.get()};
  }

  EtcdCluster etcd_;
  Store store_ = Connect(etcd_.url()).value();
  std::list<Master> nodes_;
};

TEST_F(Stored, JobsAreListedAndReceiptsAreHidden) {
  EXPECT_THAT(ListJobs(store_).value(), ElementsAre("completed", "failed", "forming", "train/7"));
  EXPECT_THAT(etcd_.Etcdctl({"get", "--prefix", "/muster/v1/rec"}).out,
              HasSubstr("/muster/v1/receipts/"));
  EXPECT_THAT(Keys("/muster/v1/receipts/"), IsEmpty());
}

TEST_F(Stored, ARunningJobIsReadWhole) {
  const JobStatus status = GetJobStatus(store_, "train/7").value();
  EXPECT_EQ(status.state, JobState::kRunning);
  EXPECT_EQ(status.message, "epoch 12");
  EXPECT_EQ(status.generation, 3);
  EXPECT_EQ(status.restarts, 1);
  EXPECT_EQ(status.max_restarts, 5);
  EXPECT_EQ(status.min_peers, 2);
  EXPECT_EQ(status.max_peers, 3);
  EXPECT_THAT(status.peers,
              ElementsAre(FieldsAre("n7", 0, true, false), FieldsAre("n66", 1, true, false),
                          FieldsAre(kAccented, 2, true, true)));
  EXPECT_THAT(status.waiting, ElementsAre("spare"));
  EXPECT_THAT(Timeline(status),
              ElementsAre("1 opened ", "1 round ", "1 worker_failed n66", "2 round ",
                          "2 peer_replaced " + kAccented, "3 round "));
  EXPECT_EQ(status.events.at(3).message, "3 nodes; restart 1 of 5");
  EXPECT_EQ(status.events.at(0).time.time_since_epoch(), Duration(1'798'226'071'633));
  EXPECT_THAT(status.first_failure, Optional(Exited("n66", 5, 139, 11, "boom\n", 1)));
  EXPECT_THAT(status.last_failure, Optional(Exited("n66", 5, 139, 11, "boom\n", 1)));
  EXPECT_THAT(Master::Create(store_, Trainer("reader")).value().AlivePeers().value(),
              ElementsAre(Peer{"n7", 0, "n7:29500"}, Peer{"n66", 1, "n66:29500"},
                          Peer{kAccented, 2, "again:29500"}, Peer{"spare", -1, "spare:1"}));
}

TEST_F(Stored, ARunningJobGoesOnWithItsRanksBudgetAndSpare) {
  const Round round = ReplaceTheTrainers().first;
  EXPECT_EQ(round.generation, 4);
  EXPECT_EQ(round.restarts, 1);
  EXPECT_THAT(round.peers, ElementsAre(Peer{"n7", 0, "new"}, Peer{"other", 1, "new"},
                                       Peer{"spare", 2, "spare:1"}));
  EXPECT_THAT(Timeline(GetJobStatus(store_, "train/7").value()), testing::SizeIs(8));
}

// Only a round's members can read its keys, so they are moved to the round of the new nodes: as if
// older peers in that round had written them.
TEST_F(Stored, ARoundsKeysBarriersAndGathersAreRead) {
  const auto data = [](int generation) {
    return kJobs + "train%2F7/data/" + absl::StrFormat("%019d/", generation);
  };
  const std::vector<KeyValue> old = Keys(data(3));
  const Round round = ReplaceTheTrainers().first;
  for (const KeyValue& kv : old) {
    store_.Put(data(4) + kv.key.substr(data(3).size()), kv.value).value();
  }
  Master& node = nodes_.front();
  EXPECT_EQ(node.WaitFor(round, "nccl/id", kWait).value(), std::string("\0\xff id", 5));
  EXPECT_TRUE(node.Barrier(round, "ready", kWait).ok());
  EXPECT_THAT(node.AllGather(round, "loss/1", "late", kWait).value(),
              ElementsAre("from 0", "from 1", "from 2"));
  EXPECT_THAT(node.AllGather(round, "half", "late", kWait).value(),
              ElementsAre("late", "early", "early"));
}

TEST_F(Stored, AFailedJobIsReadWholeAndRunsAgain) {
  const JobStatus status = GetJobStatus(store_, "failed").value();
  EXPECT_EQ(status.state, JobState::kFailed);
  EXPECT_EQ(status.message, "worker 0 on a exited with code 7, with no restart left of 1");
  EXPECT_THAT(status.peers,
              ElementsAre(FieldsAre("a", 0, false, false), FieldsAre("b", 1, false, false)));
  EXPECT_THAT(Timeline(status), ElementsAre("1 opened ", "1 round ", "1 worker_failed b",
                                            "2 round ", "2 worker_failed a", "3 failed a"));
  EXPECT_THAT(status.first_failure, Optional(Exited("b", 1, 8, 0, "no memory", 1)));
  EXPECT_THAT(status.last_failure, Optional(Exited("a", 0, 7, 0, "no memory", 2)));

  const Round round = Join({.job = "failed", .name = "c"}).get();
  EXPECT_EQ(round.generation, 4);
  EXPECT_EQ(round.restarts, 0);
  EXPECT_FALSE(GetJobStatus(store_, "failed").value().first_failure);
}

TEST_F(Stored, ACompletedJobIsReadAndRunsAgain) {
  const JobStatus status = GetJobStatus(store_, "completed").value();
  EXPECT_EQ(status.state, JobState::kCompleted);
  EXPECT_THAT(Timeline(status),
              ElementsAre("1 opened ", "1 round ", "1 restart ", "2 round ", "2 completed "));
  EXPECT_THAT(status.events.at(2).message, HasSubstr("new data"));
  EXPECT_EQ(Join({.job = "completed", .name = "a"}).get().generation, 3);
}

TEST_F(Stored, AFormingJobIsSealedWithTheOldNodesRequests) {
  EXPECT_THAT(GetJobStatus(store_, "forming").value().waiting,
              ElementsAre("asks", "chair", "sorted"));
  Kill(Keys(kJobs + "forming/state-chair").at(0));
  const auto join = [&](const char* name, const char* address) {
    return Join({.job = "forming",
                 .name = name,
                 .min_peers = 4,
                 .order = RankOrder::kAddress,
                 .address = address});
  };
  auto high = join("high", "10.0.0.11");
  auto low = join("low", "10.0.0.9");
  EXPECT_THAT(high.get().peers,
              ElementsAre(Peer{"asks", 0, "10.0.0.200"}, Peer{"low", 1, "new"},
                          Peer{"sorted", 2, "10.0.0.10"}, Peer{"high", 3, "new"}));
  EXPECT_EQ(low.get().generation, 1);
}

TEST_F(Stored, ARegistryIsListedAndAnEntryReplaced) {
  const Registry registry = Registry::Create(store_.WithDirectory(), "api").value();
  EXPECT_THAT(registry.List().value(), ElementsAre(ServiceInstance{0, "[::1]:8001", "[::1]:8001"},
                                                   ServiceInstance{1, "a", "node1:8000"}));
  const Registration newer = registry.Register("node1:8000", {.id = "b"}).value();
  EXPECT_THAT(registry.List().value(),
              ElementsAre(testing::_, ServiceInstance{1, "b", "node1:8000"}));
}

TEST_F(Stored, AParameterServersIndexGoesToASpare) {
  const ParameterServers servers(store_);
  const std::vector<KeyValue> old = Keys("/ps/");
  EXPECT_THAT(servers.WaitForAll(kWait).value(),
              ElementsAre(ParameterServer{0, "ps0:7164", old.at(0).create_revision},
                          ParameterServer{1, "ps1:7164", old.at(1).create_revision}));
  Kill(old.at(1));
  EXPECT_EQ(servers.Claim("ps2:7164", {.call = kWait}).value().index(), 1);
}

TEST_F(Stored, ALockGoesToTheNextHolderAfterTheOldHolderAndWaiter) {
  const Lock lock = Lock::Create(store_, "compaction").value();
  const std::vector<KeyValue> old = Keys("compaction/");
  ASSERT_EQ(old.size(), 2U);
  for (const KeyValue& contender : old) {
    EXPECT_FALSE(lock.TryAcquire().value());
    Kill(contender);
  }
  EXPECT_GT(lock.Acquire({.call = kWait}).value().fencing_token(), old[1].create_revision);
}

TEST_F(Stored, AnElectionPassesThroughTheOldCandidates) {
  const Election election = Election::Create(store_, "chief").value();
  const std::vector<KeyValue> old = Keys("chief/");
  auto campaign = std::async([&] { return election.Campaign("node3:1", {.call = kWait}).value(); });
  EXPECT_EQ(election.GetLeader().value(),
            (Leader{"node1:2", old.at(0).key, old[0].create_revision}));
  Kill(old[0]);
  EXPECT_EQ(election.WaitForLeader(kWait).value().value, "node2:1");
  Kill(old.at(1));
  const Leadership leadership = campaign.get();
  EXPECT_EQ(election.WaitForLeader(kWait).value().value, "node3:1");
}

}  // namespace
}  // namespace muster::test
