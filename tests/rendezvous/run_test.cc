// What `muster run` makes of a job's end, and of a store that is away, wiped or full.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <optional>
#include <string>

#include "launch/nodes.h"
#include "muster/connect.h"
#include "muster/master.h"
#include "support/etcd_cluster.h"
#include "support/port.h"
#include "support/relay.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

class Launchers : public NodesTest {
 protected:
  // Later flags override these.
  Process& Join(const std::string& name, const std::string& flags, const std::string& worker) {
    return Start(
        "--master " + url_ + " --job j --prefix= --host 127.0.0.1 --name " + name + " " + flags,
        worker);
  }
  Process& JoinAsSpare(const std::string& name, const std::string& flags) {
    Process& spare = Join(name, flags, "echo ran");
    EXPECT_TRUE(spare.WaitForErr("waiting for a place"));
    return spare;
  }
  JobStatus Status() const {
    return GetJobStatus(Connect(url_).value(), "j").value_or(JobStatus());
  }
  static void ExpectNeverRan(Process& spare) {
    EXPECT_EQ(spare.Wait(), 0);
    EXPECT_EQ(spare.out(), "");
    EXPECT_THAT(spare.err(), HasSubstr("ran no workers"));
  }

  std::string url_;
};

class RunOnEtcd : public Launchers {
 protected:
  RunOnEtcd() { url_ = etcd_.url(); }

  void Fill() const {
    for (int i = 0; i < 100; ++i) {
      const std::string key = "filler/" + std::to_string(i);
      if (etcd_.Etcdctl({"put", key}, std::string(1'000'000, 'x')).exit_code != 0) break;
    }
    ASSERT_TRUE(Eventually([&] {
      return etcd_.Etcdctl({"alarm", "list"}).out.find("NOSPACE") != std::string::npos;
    }));
  }
  void MakeRoom() const {
    const Revision now = Connect(url_).value().DeletePrefix("filler/").value().revision;
    OutputOf(etcd_.Etcdctl({"compact", "--physical", std::to_string(now)}));
    OutputOf(etcd_.Etcdctl({"defrag"}));
    OutputOf(etcd_.Etcdctl({"alarm", "disarm"}));
  }
  bool HasFinishedOnFullStore(const std::string& name) const {
    const Store store = Connect(url_).value();
    return Eventually([&] { return !store.Get("/muster/v1/jobs/j/x/working/" + name)->kv; });
  }

  EtcdCluster etcd_{{.flags = {"--quota-backend-bytes=4000000"}}};
};

TEST_F(RunOnEtcd, SparesThatJoinAgainAndAgainNeverRunAJobThatHasCompleted) {
  Process& member = Join("a", "", "hold");
  Holder(1, 0);
  for (int i = 0; i < 24; ++i) {
    Process& spare = Join("s" + std::to_string(i), "--timeout 600ms", "echo ran");
    ASSERT_TRUE(spare.WaitForErr("waiting for a place"));
  }
  Touch("go");
  EXPECT_EQ(member.Wait(), 0);
  for (std::size_t i = 1; i < nodes_.size(); ++i) ExpectNeverRan(*nodes_[i]);
  EXPECT_EQ(Status().generation, 1);
}

TEST_F(RunOnEtcd, ANodeThatFirstReachesTheStoreAfterTheEndDoesNotRun) {
  Process& member = Join("a", "", "hold");
  Holder(1, 0);
  Relay relay(etcd_.endpoint());
  relay.Stall();
  Process& late = Join("b", "--master etcd://" + relay.endpoint(), "echo ran");
  ASSERT_TRUE(Eventually([&] { return relay.stats().connections > 0; }));
  Touch("go");
  EXPECT_EQ(member.Wait(), 0);
  relay.Heal();
  ExpectNeverRan(late);
}

// The restart makes the job's lease look as if the job had just ended.
TEST_F(RunOnEtcd, ANodeThatIsStartedAfterTheEndRunsThoughTheStoreRestartsMeanwhile) {
  EXPECT_EQ(Join("a", "", "true").Wait(), 0);
  etcd_.Kill();
  Process& next = Join("a", "", "echo ran");
  ASSERT_TRUE(next.WaitForErr("retrying"));
  etcd_.Start();
  EXPECT_EQ(next.Wait(), 0);
  EXPECT_EQ(next.out(), "ran\n");
}

TEST_F(RunOnEtcd, ASpareOutlivesAnOutageAcrossItsTimeout) {
  Process& member = Join("a", "", "hold");
  Holder(1, 0);
  Process& spare = JoinAsSpare("b", "--timeout 1s");
  etcd_.Kill();
  EXPECT_EQ(spare.Wait(3500ms), std::nullopt);
  etcd_.Start();
  member.Signal(SIGTERM);
  EXPECT_EQ(spare.Wait(), 0);
  EXPECT_EQ(spare.out(), "ran\n");
}

TEST_F(RunOnEtcd, ASpareGivesUpAtTheOutageLimitAndSaysThatItNeverRan) {
  Join("a", "", "hold");
  Holder(1, 0);
  Process& spare = JoinAsSpare("b", "--timeout 1s --outage-limit 1s");
  etcd_.Kill();
  EXPECT_EQ(spare.Wait(), 69);
  EXPECT_THAT(spare.err(), HasSubstr("ran no workers"));
}

TEST_F(RunOnEtcd, AJobCompletesOnAFullStoreAndItsIdServesAgainOnceThereIsRoom) {
  Process& early = Join("a", "--nnodes 3", "true");
  Process &late = Join("b1", "--nnodes 3", "hold"), &last = Join("b2", "--nnodes 3", "hold");
  Holder(1, 1);
  Process& patient = JoinAsSpare("c", "--nnodes 3");
  Process& hasty = JoinAsSpare("d", "--nnodes 3 --timeout 600ms");
  Fill();
  EXPECT_EQ(hasty.Wait(1500ms), std::nullopt);
  Touch("go");
  ExpectNeverRan(patient);
  ExpectNeverRan(hasty);
  for (Process* node : {&early, &late, &last, &patient, &hasty}) {
    EXPECT_EQ(node->Wait(), 0);
    EXPECT_THAT(node->err(), HasSubstr("NOSPACE"));
  }
  EXPECT_EQ(Status().state, JobState::kCompleted);

  MakeRoom();
  Process &c = Join("c", "--nnodes 2", "echo $G"), &d = Join("d", "--nnodes 2", "echo $G");
  for (Process* node : {&c, &d}) {
    EXPECT_EQ(node->Wait(), 0);
    EXPECT_EQ(node->out(), "2\n");
  }
}

TEST_F(RunOnEtcd, OnAFullStoreNoNodeSucceedsUnlessAllDo) {
  Process& good = Join("a", "--nnodes 2", "hold");
  Process& bad = Join("b", "--nnodes 2", "await fail; exit 7");
  Holder(1, 0);
  Fill();
  Touch("go");
  ASSERT_TRUE(HasFinishedOnFullStore("a"));
  EXPECT_TRUE(good.Running());
  Touch("fail");
  EXPECT_NE(bad.Wait().value_or(0), 0);
  EXPECT_NE(good.Wait().value_or(0), 0);
  EXPECT_NE(Status().state, JobState::kCompleted);
}

TEST_F(RunOnEtcd, AJobCompletesWhenTheStoreIsFullForOneNodeOnly) {
  Process& a = Join("a", "--nnodes 2", "hold");
  Process& b = Join("b", "--nnodes 2", "await later");
  Holder(1, 0);
  Fill();
  Touch("go");
  ASSERT_TRUE(HasFinishedOnFullStore("a"));
  MakeRoom();
  Touch("later");
  EXPECT_EQ(a.Wait(), 0);
  EXPECT_EQ(b.Wait(), 0);
  EXPECT_EQ(Status().events.back().kind, "completed");
}

TEST_F(RunOnEtcd, TheValueOfAnotherLauncherIsUnderstood) {
  const std::string value =
      "run/1 192.0.2.1 192.0.2.1 1 5f2c9a1e-4026531840 20260301T093000.000Z 41237,38211,45109";
  Master other =
      Master::Create(Connect(url_).value(), {.job = "j", .name = "a", .min_peers = 2}).value();
  const Process& node = Join("b", "--nnodes 2 --host 192.0.2.2",
                             "echo $RANK of $WORLD_SIZE at $MASTER_ADDR:$MASTER_PORT");
  ASSERT_TRUE(other.SyncPeers({.value = value, .call = {.timeout = kPatience}}).ok());
  EXPECT_TRUE(node.WaitForOut("2 of 3 at 192.0.2.1:41237"));
}

class RunOnServe : public Launchers {
 protected:
  RunOnServe() {
    url_ = port_.address();
    Serve();
  }

  // In place of the one before, and so with no keys.
  void Serve() {
    server_.emplace(Words{MUSTER_CLI_PATH, "serve", "--listen", url_});
    EXPECT_TRUE(server_->WaitForOut("http"));
  }

  Port port_;
  std::optional<Process> server_;
};

TEST_F(RunOnServe, ANodeThatWasFrozenThroughTheEndAndAWipeDoesNotRunAgain) {
  const std::string flags = "--nnodes 1:2 --ttl 2 --last-call 30s";
  Process& a = Join("a", flags, "hold");
  Process& frozen = Join("b", flags, "echo $G; hold");
  Holder(1, 1);
  frozen.Signal(SIGSTOP);
  Holder(2, 0);
  Touch("go");
  EXPECT_EQ(a.Wait(), 0);
  Serve();
  frozen.Signal(SIGCONT);
  EXPECT_EQ(frozen.Wait(), 70);
  EXPECT_EQ(frozen.out(), "1\n");
  EXPECT_THAT(frozen.err(), HasSubstr("the store has lost the job"));
}

TEST_F(RunOnServe, NorDoesOneThatWasItsRoundsOnlyMember) {
  Process& frozen = Join("a", "--ttl 2", "echo $G; hold");
  Holder(1, 0);
  frozen.Signal(SIGSTOP);
  EXPECT_EQ(Join("b", "--ttl 2", "true").Wait(), 0);
  Serve();
  frozen.Signal(SIGCONT);
  EXPECT_EQ(frozen.Wait(), 70);
  EXPECT_EQ(frozen.out(), "1\n");
}

TEST_F(RunOnServe, RestartsThatWereSpentSurviveARestartOfTheServer) {
  Process& node = Join("a", "", "echo $TORCHELASTIC_RESTART_COUNT; [ $G -lt 3 ] || hold; exit 7");
  Holder(3, 0);
  Serve();
  Holder(4, 0);
  EXPECT_EQ(Status().restarts, 2);
  Touch("go");
  EXPECT_EQ(node.Wait(), 7);
  EXPECT_EQ(node.out(), "0\n1\n2\n2\n3\n");
}

}  // namespace
}  // namespace muster::test
