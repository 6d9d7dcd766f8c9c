// Jobs and services on the embedded master, with no etcd anywhere.
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <csignal>
#include <deque>
#include <future>
#include <list>
#include <optional>
#include <set>

#include "http/address.h"
#include "machines.h"
#include "muster/connect.h"
#include "muster/master.h"
#include "support/port.h"
#include "support/socket.h"
#include "support/temp_dir.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

const CallOptions kPatient{.timeout = kPatience};
constexpr char kHosting[] = "hosting the master";

Words Sync(const std::string& master, const std::string& nnodes, const Words& more) {
  return MusterArgv(Concat({"sync", "--master", master, "--job", "j", "--nnodes", nnodes}, more));
}

std::string RankIn(int size, int rank) {
  return "\"rank\":" + std::to_string(rank) + ",\"size\":" + std::to_string(size);
}

std::vector<Round> SyncAll(std::vector<Master>& nodes) {
  std::vector<std::future<Round>> syncs;
  for (Master& node : nodes) {
    syncs.push_back(std::async(std::launch::async,
                               [&node] { return node.SyncPeers({.call = kPatient}).value(); }));
  }
  std::vector<Round> rounds;
  for (auto& sync : syncs) rounds.push_back(sync.get());
  return rounds;
}

Master Node(const Store& store, const std::string& name, int min_peers = 2) {
  return Master::Create(store, {.job = "j",
                                .name = name,
                                .min_peers = min_peers,
                                .max_peers = 3,
                                .last_call = 2s,
                                .heartbeat_ttl = 3s})
      .value();
}

TEST(Sync, ThreeProcessesFormAJobAndTheHostIsRankZero) {
  const Port port;
  for (int run = 0; run < 10; ++run) {
    const std::string master =
        (run % 2 ? "localhost:" : "127.0.0.1:") + std::to_string(port.number());
    std::deque<Process> nodes;
    for (const char* name : {"c", "b", "a"})
      nodes.emplace_back(Sync(master, "3", {"--name", name}));
    std::set<std::string> lines;
    std::set<std::string> rosters;
    int hosts = 0;
    for (Process& node : nodes) {
      ASSERT_EQ(node.Wait(), 0) << node.err();
      const bool host = node.err().find(kHosting) != std::string::npos;
      hosts += host;
      EXPECT_EQ(node.out().find(RankIn(3, 0)) != std::string::npos, host) << node.out();
      lines.insert(node.out());
      rosters.insert(node.out().substr(node.out().find("\"size\":3")));
    }
    EXPECT_EQ(hosts, 1);
    EXPECT_EQ(lines.size(), 3);
    EXPECT_EQ(rosters.size(), 1);
  }
}

TEST(Sync, ARequestedRankOrOrderByAddressGoesBeforeTheHost) {
  for (const auto& [for_host, for_guest] :
       {std::pair<Words, Words>({"--node-rank", "1"}, {"--node-rank", "0"}),
        std::pair<Words, Words>({"--sort-ip", "--host", "127.0.0.10"},
                                {"--sort-ip", "--host", "127.0.0.9"})}) {
    const Port port;
    Process host(Sync(port.address(), "2", for_host));
    ASSERT_TRUE(host.WaitForErr(kHosting));
    EXPECT_THAT(OutputOf(test::Run(Sync(port.address(), "2", for_guest))), HasSubstr(RankIn(2, 0)));
    EXPECT_EQ(host.Wait(), 0);
  }
}

TEST(Sync, TheHostServesUntilOthersAreDone) {
  const Port port;
  Process host(Sync(port.address(), "2", {}));
  ASSERT_TRUE(host.WaitForErr(kHosting));
  const Store other = Connect(port.address()).value();
  Watcher watcher = other.Watch(KeyRange::Key("k"));
  ASSERT_TRUE(watcher.Next(kPatient).ok());
  ASSERT_EQ(test::Run(Sync(port.address(), "2", {})).exit_code, 0);
  EXPECT_TRUE(host.WaitForOut(RankIn(2, 0)));
  EXPECT_TRUE(host.WaitForErr("still has 1 user"));
  EXPECT_TRUE(other.Put("k", "v").ok());
  other.Close();
  EXPECT_EQ(host.Wait(), 0);
}

TEST(Sync, AskingForAnUnknownPathDoesNotKeepTheHostAlive) {
  const Port port;
  Process host(Sync(port.address(), "2", {}));
  ASSERT_TRUE(host.WaitForErr(kHosting));
  HttpGet(port.address(), "/unknown");
  const Process guest(Sync(port.address(), "2", {}));
  EXPECT_TRUE(Eventually([&] {
    HttpGet(port.address(), "/unknown");
    return !host.Running();
  }));
  EXPECT_EQ(host.Wait(), 0);
}

TEST(Sync, ANodeOfTheNextJobWaitsForThatJobsMaster) {
  const Port port;
  const auto next = [&](const std::string& nnodes) {
    return MusterArgv({"sync", "--master", port.address(), "--job", "next", "--nnodes", nnodes,
                       "--last-call", "10m"});
  };
  Process host(Sync(port.address(), "2", {}));
  ASSERT_TRUE(host.WaitForErr(kHosting));
  Process early(next("2"));
  ASSERT_TRUE(early.WaitForErr("serves only job \"j\"")) << early.err();
  const ProcessOptions worker{
      .env = {{"MUSTER_MASTER", port.address()}, {"MUSTER_GENERATION", "1"}}};
  EXPECT_THAT(OutputOf(test::Run(next("1"), worker)), HasSubstr(RankIn(1, 0)));
  ASSERT_EQ(test::Run(Sync(port.address(), "2", {})).exit_code, 0);
  ASSERT_EQ(host.Wait(), 0) << host.err();

  ASSERT_TRUE(early.WaitForErr(kHosting)) << early.err();
  EXPECT_THAT(OutputOf(test::Run(next("2"))), HasSubstr(RankIn(2, 1)));
  EXPECT_EQ(early.Wait(), 0);
  EXPECT_THAT(early.out(), HasSubstr(RankIn(2, 0)));
}

TEST(Sync, AHostThatIsDoneTakesNoNewNodeOfItsJob) {
  const Port port;
  Process host(Sync(port.address(), "2", {}));
  ASSERT_TRUE(host.WaitForErr(kHosting));
  const Store slow = Connect(port.address()).value();
  Watcher watcher = slow.Watch(KeyRange::Key("k"));
  ASSERT_TRUE(watcher.Next(kPatient).ok());
  ASSERT_EQ(test::Run(Sync(port.address(), "2", {})).exit_code, 0);
  ASSERT_TRUE(host.WaitForErr("still has"));
  Process again(Sync(port.address(), "1", {}));
  ASSERT_TRUE(again.WaitForErr("earlier run")) << again.err();
  slow.Close();
  EXPECT_EQ(host.Wait(), 0);
  EXPECT_EQ(again.Wait(), 0);
  EXPECT_THAT(again.err(), HasSubstr(kHosting));
}

TEST(Sync, ANodeOfAnotherMachineRetriesUntilItsJobsMasterIsThere) {
  const Port port;
  std::optional<HttpStoreServer> server =
      HttpStoreServer::Start({.listen = port.address(), .job = "first"}).value();
  const Store remote =
      JobStore::Open({.url = port.address(), .job = "next", .host = false})->store();
  auto put = std::async(std::launch::async, [&] { return remote.Put("k", "v").status(); });
  EXPECT_TRUE(Eventually([&] { return remote.state().detail.find("first") != std::string::npos; }));
  EXPECT_TRUE(server->Drain(kPatient).ok());
  server.reset();
  server = HttpStoreServer::Start({.listen = port.address(), .job = "next"}).value();
  EXPECT_TRUE(put.get().ok());
}

TEST(Sync, TheOwnerOfTheAddressHostsOnceThePortIsFree) {
  Descriptor bound(CheckCall(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  // An exclusive bind fails where an earlier test's connections linger, so those are passed over.
  std::list<Port> ports;
  ASSERT_TRUE(Eventually([&] {
    const auto address = http::ParseNumeric({"127.0.0.1", ports.emplace_back().number()}).value();
    return bind(bound.get(), address.raw(), address.size) == 0;
  }));
  const Port& port = ports.back();
  EXPECT_THAT(test::Run(Sync(port.address(), "1", {"--timeout", "300ms"})),
              Fails(69, "port in use"));
  Process host(Sync(port.address(), "1", {}));
  ASSERT_TRUE(host.WaitForErr("port in use"));
  bound = Descriptor();
  EXPECT_EQ(host.Wait(), 0);
  EXPECT_THAT(host.err(), HasSubstr(kHosting));
}

TEST(Sync, RefusesAWildcardAsTheMaster) {
  const Port port;
  for (const char* host : {"0.0.0.0:", "[::]:"}) {
    EXPECT_THAT(test::Run(Sync(host + std::to_string(port.number()), "2", {})),
                Fails(2, "wildcard"));
  }
}

TEST(Sync, WithNoMasterTheFirstNodePrintsTheCommandForTheOthersAndNoSecret) {
  const TempDir home;
  const TempDir elsewhere;
  const ProcessOptions at_home{.env = {{"HOME", home.path()}}};
  Process first(MusterArgv({"sync", "--job", "it's a job", "--nnodes", "2", "--name", "first",
                            "--host", "127.0.0.1", "--log-level", "debug"}),
                at_home);
  ASSERT_TRUE(first.WaitForErr("--nnodes 2\n")) << first.err();
  const std::string command = JoinCommandOf(first);
  const std::string token = ReadFile(home / ".config/muster/token").substr(0, 32);
  EXPECT_EQ(token.size(), 32);
  EXPECT_THAT(command, Not(HasSubstr("first")));
  EXPECT_THAT(first.err(), HasSubstr("does not share this home folder needs MUSTER_TOKEN"));
  EXPECT_THAT(test::Run({"sh", "-c", command}, {.env = {{"HOME", elsewhere.path()}}}),
              Fails(77, "MUSTER_TOKEN"));

  const RunResult second = test::Run({"sh", "-c", command}, at_home);
  EXPECT_THAT(OutputOf(second), AllOf(HasSubstr("it's a job"), HasSubstr(RankIn(2, 1))));
  EXPECT_EQ(first.Wait(), 0);
  EXPECT_THAT(first.out() + first.err() + second.err, Not(HasSubstr(token)));
}

TEST(Sync, ANodeThatIsDoneBeforeItsHostDoesNotStartTheNextRunThere) {
  const Port port;
  const JobStoreOptions node{.url = port.address(), .call = kPatient, .job = "j"};
  std::optional<JobStore> host = JobStore::Open(node).value();
  ASSERT_TRUE(JobStore::Open(node)->Close().ok());
  auto again = std::async(std::launch::async, [&] { return JobStore::Open(node).value(); });
  EXPECT_EQ(again.wait_for(200ms), std::future_status::timeout);
  EXPECT_TRUE(host->Close(kPatient).ok());
  host.reset();
  EXPECT_TRUE(again.get().hosts_store());
}

TEST(Sync, HostsOnlyAtAnAddressOfItsOwnAndAloneNeedsNoNetwork) {
  if (!CanMakeNetworks()) GTEST_SKIP() << "this user may not make network namespaces";
  const std::string sync = "$0 sync --job j ";
  EXPECT_THAT(OutputOf(WithoutNetwork(sync + "--nnodes 1")), HasSubstr(RankIn(1, 0)));
  EXPECT_THAT(InOwnNetwork(sync + "--nnodes 2 --timeout 1s").err,
              AllOf(HasSubstr("--master http://10.9.8.7:"), Not(HasSubstr("without a token"))));
  EXPECT_THAT(InOwnNetwork(sync + "--nnodes 1 --master 10.9.8.7:29400").err, HasSubstr(kHosting));
  const RunResult guest = InOwnNetwork(sync + "--nnodes 1 --master 10.9.8.8:29400 --timeout 1s");
  EXPECT_THAT(guest, Fails(69, "10.9.8.8:29400"));
  EXPECT_THAT(guest.err, Not(HasSubstr(kHosting)));
  EXPECT_THAT(WithoutNetwork(sync + "--nnodes 1 --master node0.invalid:29400 --timeout 1s"),
              Fails(69, "node0.invalid"));
}

TEST(StoreLoss, AfterARestartAJobFormsAnew) {
  const Port port;
  const Words serve = MusterArgv({"serve", "--listen", port.address()});
  std::optional<Process> server(serve);
  const std::string url = UrlOf(*server);
  std::vector<Master> nodes;
  for (const char* number : {"1", "2", "3"}) {
    nodes.push_back(Node(Connect(url).value(), number, 3));
  }
  const std::vector<Round> before = SyncAll(nodes);

  server.emplace(serve);
  for (int i = 0; i < 3; ++i) {
    EXPECT_THAT(nodes[i].WaitForChange(before[i], kPatient).value().reason,
                ::testing::AnyOf(Change::Reason::kStoreReset, Change::Reason::kLeaseLost));
  }
  for (const Round& round : SyncAll(nodes)) {
    EXPECT_EQ(round.size, 3);
    EXPECT_GT(round.generation, before[0].generation);
  }
}

TEST(StoreLoss, NodesThatAreWaitingSitOutARestart) {
  const Port port;
  const Words serve = MusterArgv({"serve", "--listen", port.address()});
  std::optional<Process> server(serve);
  const std::string url = UrlOf(*server);
  Process early(Sync(url, "2", {"--name", "a", "--ttl", "3"}));
  ASSERT_TRUE(early.WaitForErr("1/2"));
  server.emplace(serve);
  UrlOf(*server);
  EXPECT_THAT(OutputOf(test::Run(Sync(url, "2", {"--name", "b"}))), HasSubstr(RankIn(2, 1)));
  EXPECT_EQ(early.Wait(), 0) << early.err();
}

TEST(StoreLoss, WithAMasterApartAJobOutlivesItsFirstNode) {
  const Process server(MusterArgv({"serve", "--listen", "127.0.0.1:0"}));
  std::vector<Master> nodes;
  for (const char* name : {"c", "b", "a"})
    nodes.push_back(Node(Connect(UrlOf(server)).value(), name));
  const std::vector<Round> before = SyncAll(nodes);
  ASSERT_EQ(before[2].rank, 0);
  nodes.pop_back();
  EXPECT_EQ(nodes[0].WaitForChange(before[0], kPatient).value().peer, "a");
  for (const Round& round : SyncAll(nodes)) EXPECT_EQ(round.size, 2);
}

TEST(StoreLoss, WhenTheHostingNodeDiesTheErrorNamesIt) {
  const Port port;
  Process host(Sync(port.address(), "2:3", {"--last-call", "10m"}));
  ASSERT_TRUE(host.WaitForErr(kHosting));
  Process guest(Sync(port.address(), "2:3", {"--last-call", "10m", "--timeout", "6s"}));
  ASSERT_TRUE(guest.WaitForErr("waiting for peers"));
  host.Signal(SIGKILL);
  EXPECT_EQ(guest.Wait(), 69);
  const std::string said = guest.err();
  EXPECT_THAT(said.substr(said.rfind("muster: ")), HasSubstr("master at " + port.address()));
}

}  // namespace
}  // namespace muster::test
