#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <set>
#include <thread>

#include "support/etcd_cluster.h"
#include "support/etcd_programs.h"
#include "support/port.h"
#include "support/relay.h"
#include "support/socket.h"
#include "support/test_etcd.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

bool Alive(const std::string& pid) {
  const std::string stat = ReadFile("/proc/" + pid + "/stat");
  return !stat.empty() && stat.find(") Z ") == std::string::npos;
}

std::string ValueOf(const EtcdCluster& etcd, const std::string& key) {
  return OutputOf(etcd.Etcdctl({"get", key, "--print-value-only"}));
}

// Other members of the cluster are not asked.
RunResult PutAt(const std::string& endpoint, const std::string& key, const std::string& value,
                const std::string& timeout = "30s") {
  return RunEtcdctl({endpoint}, {"--command-timeout=" + timeout, "put", key}, {.input = value});
}

TEST(Process, ReportsInputOutputEnvironmentAndExitCode) {
  const RunResult result = test::Run({"sh", "-c", "cat; echo $WORD >&2; exit 3"},
                                     {.env = {{"WORD", "err"}}, .input = "out"});
  EXPECT_EQ(result.exit_code, 3);
  EXPECT_EQ(result.out, "out");
  EXPECT_EQ(result.err, "err\n");
  EXPECT_THROW(test::Run({"no-such-program"}), std::system_error);
}

TEST(Process, ItsDescendantsDieWithAKilledTest) {
  const TempDir dir;
  const auto start_and_die = [&] {
    const Process child({"sh", "-c", "sleep 600 & printf %s $! >\"$0\"; echo up; wait", dir / "p"});
    if (child.WaitForOut("up")) raise(SIGKILL);
  };
  EXPECT_EXIT(start_and_die(), ::testing::KilledBySignal(SIGKILL), "");
  const std::string pid = ReadFile(dir / "p");
  ASSERT_NE(pid, "");
  EXPECT_TRUE(Eventually([&] { return !Alive(pid); }));
}

TEST(Port, IsNeverGivenTwice) {
  const std::vector<Port> ports(500);
  std::set<int> numbers;
  for (const Port& port : ports) numbers.insert(port.number());
  EXPECT_EQ(numbers.size(), ports.size());
}

TEST(TestEtcd, LeavesNoKeysInASharedEtcd) {
  const EtcdCluster shared;
  setenv("MUSTER_TEST_ENDPOINTS", ("http://" + shared.endpoint()).c_str(), 1);
  std::optional<TestEtcd> etcd(std::in_place);
  unsetenv("MUSTER_TEST_ENDPOINTS");
  const std::string key = etcd->prefix() + "k";
  OutputOf(etcd->Etcdctl({"put", key, "v"}));
  EXPECT_EQ(ValueOf(shared, key), "v\n");
  etcd.reset();
  EXPECT_EQ(ValueOf(shared, key), "");
}

TEST(EtcdCluster, RestartsRestoresAndWipes) {
  EtcdCluster etcd;
  OutputOf(etcd.Etcdctl({"put", "k", "saved"}));
  const std::string snapshot = etcd.SaveSnapshot();
  OutputOf(etcd.Etcdctl({"put", "k", "later"}));
  EXPECT_EQ(etcd.Metric("grpc_server_started_total", R"(grpc_method="Put")"), 2);
  etcd.Restart();
  EXPECT_EQ(ValueOf(etcd, "k"), "later\n");
  etcd.Stop();
  etcd.RestoreSnapshot(snapshot);
  EXPECT_EQ(ValueOf(etcd, "k"), "saved\n");
  etcd.Wipe(EtcdCluster::ClusterId::kNew);
  EXPECT_EQ(ValueOf(etcd, "k"), "");
}

TEST(EtcdCluster, EnforcesCertificatesAndLogin) {
  EtcdCluster etcd({.client_certificates = true, .login = true, .token_ttl = 30s});
  etcd.AddUser("ann", "pass:word", "/ann/");
  etcd.Restart();
  const auto put = [&](const std::string& key) {
    return etcd.Etcdctl({"--user=ann:pass:word", "put", key, "v"});
  };
  EXPECT_EQ(put("/ann/k").exit_code, 0);
  EXPECT_THAT(put("/bob/k").err, HasSubstr("permission denied"));
  EXPECT_NE(etcd.Etcdctl({"--dial-timeout=1s", "--cert=" + etcd.certificates().stranger_cert,
                          "--key=" + etcd.certificates().stranger_key, "get", "k"})
                .exit_code,
            0);
}

TEST(EtcdCluster, AnIsolatedOrFrozenLeaderIsReplaced) {
  EtcdCluster etcd({.members = 3, .peer_relays = true});
  const int first = etcd.Leader();
  etcd.Isolate(first);
  EXPECT_NE(etcd.Leader(), first);
  EXPECT_TRUE(Eventually([&] { return etcd.Metric("etcd_server_has_leader", "", first) == 0; }));
  EXPECT_NE(PutAt(etcd.endpoint(first), "k", "v", "1s").exit_code, 0);
  EXPECT_EQ(etcd.Metric("etcd_server_has_leader", "", first), 0);
  etcd.Rejoin(first);
  etcd.WaitHealthy();

  const int second = etcd.Leader();
  etcd.Freeze(second);
  EXPECT_NE(etcd.Leader(), second);
  etcd.Thaw(second);
  etcd.WaitHealthy();
}

TEST(Relay, DropsTheReplyOfAWriteThatApplied) {
  const EtcdCluster etcd;
  Relay relay(etcd.endpoint());
  relay.DropNextReply("needle");
  EXPECT_EQ(PutAt(relay.endpoint(), "other", "v").exit_code, 0);
  const std::string value = std::string(100'000, 'x') + "needle";  // Spans several frames.
  EXPECT_NE(PutAt(relay.endpoint(), "k", value).exit_code, 0);
  EXPECT_EQ(ValueOf(etcd, "k"), value + "\n");
  EXPECT_EQ(relay.stats().replies_dropped, 1);
  EXPECT_EQ(relay.stats().streams, 2);
}

TEST(Relay, AHeldWriteLandsOnReleaseEvenPastItsDeadline) {
  const EtcdCluster etcd;
  Relay relay(etcd.endpoint());
  relay.HoldNextRequest("late");
  ASSERT_TRUE(Eventually([&] {
    EXPECT_NE(PutAt(relay.endpoint(), "k", "late", "2s").exit_code, 0);
    return relay.stats().requests_held == 1;
  }));
  std::this_thread::sleep_for(2s);
  EXPECT_EQ(PutAt(relay.endpoint(), "k", "prompt").exit_code, 0);
  relay.CutConnections();
  EXPECT_EQ(ValueOf(etcd, "k"), "prompt\n");
  EXPECT_EQ(relay.ReleaseHeld(), 1);
  EXPECT_EQ(ValueOf(etcd, "k"), "late\n");
}

TEST(Relay, RefusesStallsDelaysAndHeals) {
  const EtcdCluster etcd;
  Relay relay(etcd.endpoint());
  const auto answers = [&] { return HttpGet(relay.endpoint(), "/version").has_value(); };
  relay.RefuseConnections();
  EXPECT_FALSE(answers());
  EXPECT_EQ(relay.stats().connections, 0);
  relay.RefuseConnections(false);
  relay.Stall();
  EXPECT_FALSE(answers());
  EXPECT_EQ(relay.stats().connections, 1);
  EXPECT_EQ(relay.stats().bytes_to_server, 0);
  relay.Heal();
  relay.DelayRequests(100ms);
  relay.DelayReplies(200ms);
  const auto start = std::chrono::steady_clock::now();
  EXPECT_TRUE(answers());
  EXPECT_GE(std::chrono::steady_clock::now() - start, 300ms);
}

}  // namespace
}  // namespace muster::test
