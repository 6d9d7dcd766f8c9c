// Who hosts a job's master, who may share it, and what the others learn when it is gone.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <future>
#include <optional>

#include "machines.h"
#include "muster/connect.h"
#include "muster/errors.h"
#include "raw_client.h"
#include "support/port.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

// A node that is in once it has written.
JobStore OpenAndWrite(const JobStoreOptions& options) {
  JobStore node = JobStore::Open(options).value();
  EXPECT_TRUE(node.store().Put("k", "v").ok());
  return node;
}

// A node of another machine, which asks again and again.
class Newcomer {
 public:
  Newcomer(const Port& port, const std::string& job, int min_nodes, int max_nodes)
      : node(JobStore::Open({.url = port.address(),
                             .connect = {.retry = {.max_backoff = 50ms}},
                             .job = job,
                             .host = false,
                             .min_nodes = min_nodes,
                             .max_nodes = max_nodes})
                 .value()),
        put_(std::async(std::launch::async, [this] { return node.store().Put("k", "v").ok(); })) {}
  ~Newcomer() { node.store().Close(); }

  bool IsTold(const std::string& why) const {
    return Eventually([&] { return node.store().state().detail.find(why) != std::string::npos; });
  }
  bool GetsIn() { return put_.get(); }

  JobStore node;

 private:
  std::future<bool> put_;
};

TEST(WhoHosts, ANodeThatIsToldToHostsBehindAnyAddress) {
  if (RanInOwnNetwork()) return;
  for (const char* host :
       {"0.0.0.0", "[::]", "localhost", "127.0.0.1", "10.1.1.1", "svc.invalid"}) {
    SCOPED_TRACE(host);
    JobStore node = OpenAndWrite({.url = host + std::string(":29500"), .job = "j", .host = true});
    ASSERT_TRUE(node.hosts_store());
    EXPECT_TRUE(Connect("10.9.8.7:29500")->Get("k").ok()) << "with the home folder's token";
    EXPECT_THAT(Ask("//10.9.8.7:29500", "GET /"), StartsWith("401 "));
    const bool gave_loopback = host[0] == 'l' || host == std::string("127.0.0.1");
    EXPECT_THAT(Ask("//127.0.0.1:29500", "GET /"), StartsWith(gave_loopback ? "200 " : "401 "));
    node.store().Close();
  }
}

TEST(WhoHosts, ItListensNoWiderThanItHasTo) {
  if (RanInOwnNetwork()) return;
  for (const JobStoreOptions& options :
       {JobStoreOptions{.url = "127.0.0.1:29500"},
        JobStoreOptions{.url = "localhost:29500", .alone = true, .host = true},
        JobStoreOptions{.url = "localhost:29500", .no_auth = true, .host = true}}) {
    const JobStore node = OpenAndWrite(options);
    EXPECT_FALSE(HttpGet("10.9.8.7:29500", "/healthy"));
  }
  const JobStore own = OpenAndWrite({.url = "10.9.8.7:29500", .host = true});
  EXPECT_FALSE(HttpGet("127.0.0.1:29500", "/healthy"));
  const JobStore chosen = OpenAndWrite({.url = "localhost:29501", .connect = {.token = "t"}});
  EXPECT_THAT(Ask("//127.0.0.1:29501", "GET /"), StartsWith("401 "));
}

TEST(WhoHosts, ANameThatIsLoopbackOnlyAtHomeIsReachedByTheRealAddress) {
  if (!CanMakeNetworks()) GTEST_SKIP() << "this user may not make network namespaces";
  EXPECT_THAT(OutputOf(InOwnNetwork(R"(
      echo 127.0.1.1 node0 > ~/hosts
      unshare --mount sh -ec "mount --bind ~/hosts /etc/hosts
                              exec $0 sync --job j --nnodes 2 --master node0:29400" 2> ~/log &
      until grep -qs hosting ~/log; do kill -0 $!; sleep 0.05; done
      $0 sync --job j --nnodes 2 --master 10.9.8.7:29400 --timeout 20s; wait $!)")),
              AllOf(HasSubstr("\"rank\":0,\"size\":2"), HasSubstr("\"rank\":1,\"size\":2")));
}

TEST(WhoHosts, ANodeThatIsToldNotToLeavesThePortToTheServer) {
  const Port port;
  Newcomer node(port, "j", 1, 1);
  ASSERT_TRUE(node.IsTold("cannot reach"));
  const HttpStoreServer server = HttpStoreServer::Start({.listen = port.address()}).value();
  EXPECT_TRUE(node.GetsIn());
  EXPECT_FALSE(JobStore::Open({.url = port.address(), .job = "j", .host = true})->hosts_store());
}

TEST(SharedMaster, AnotherJobComesInWholeAndOutlivesTheHostsOwn) {
  const Port port;
  JobStore host = OpenAndWrite({.url = port.address(), .job = "first"});
  Newcomer a(port, "second", 2, 2);
  ASSERT_TRUE(a.IsTold("serves only job \"first\""));
  Newcomer b(port, "second", 2, 2);
  ASSERT_TRUE(a.GetsIn() && b.GetsIn());

  host.Finish();
  EXPECT_THAT(host.Close({.timeout = 0s}).ToString(), HasSubstr("still has 2 users"));
  EXPECT_TRUE(Newcomer(port, "third", 1, 1).GetsIn());
  EXPECT_TRUE(Newcomer(port, "first", 1, 1).GetsIn())
      << "the master stays, so its id is free again";
  EXPECT_TRUE(Newcomer(port, "second", 2, 2).GetsIn()) << "as a spare";
  EXPECT_TRUE(a.node.Close().ok() && b.node.Close().ok());
  EXPECT_TRUE(host.Close({.timeout = kPatience}).ok());
}

TEST(SharedMaster, AnElasticJobComesInWithItsLeastSize) {
  const Port port;
  const JobStore host = OpenAndWrite({.url = port.address(), .job = "first"});
  Newcomer elastic(port, "second", 1, 4);
  EXPECT_TRUE(elastic.IsTold("serves only"));
  EXPECT_TRUE(elastic.GetsIn());
}

TEST(SharedMaster, AfterAJobHasFinishedTheNextWaitsHoweverLongTheHostStays) {
  const Port port;
  const JobStoreOptions options{.url = port.address(), .job = "j"};
  std::optional<JobStore> host = OpenAndWrite(options);
  const JobStore done = OpenAndWrite(options);
  done.Finish();  // It stays, so the short pause after a node has left plays no part.
  Newcomer again(port, "j", 1, 1), next(port, "next", 1, 1);
  EXPECT_TRUE(again.IsTold("it is ending with an earlier run"));
  EXPECT_TRUE(next.IsTold("serves only"));
  done.store().Close();
  EXPECT_TRUE(host->Close({.timeout = kPatience}).ok());
  host.reset();
  host = OpenAndWrite(options);
  EXPECT_TRUE(again.GetsIn());
  EXPECT_TRUE(again.node.host_status().ok());
}

TEST(HostLoss, AHostThatStopsSaysWhy) {
  const Port port;
  const JobStoreOptions options{.url = port.address(), .job = "j", .host_timeout = 1h};
  std::optional<JobStore> host = OpenAndWrite(options);
  const JobStore node = OpenAndWrite(options);
  Watcher watcher = node.store().Watch(KeyRange::Key("k"));
  ASSERT_TRUE(watcher.Next().ok());
  std::stop_source stop;
  stop.request_stop();
  ASSERT_TRUE(absl::IsCancelled(host->Close({.stop = stop.get_token()})));
  host.reset();
  EXPECT_TRUE(absl::IsCancelled(watcher.Next({.timeout = kPatience}).status()));
  EXPECT_THAT(node.host_status().ToString(),
              AllOf(HasSubstr("was told to stop"), HasSubstr("muster serve")));
}

TEST(HostLoss, ASilentHostIsGivenUpAndAServerIsWaitedFor) {
  for (const int signal : {SIGKILL, SIGSTOP}) {
    const Port port, servers_port;
    Process host(MusterArgv({"sync", "--master", port.address(), "--job", "j", "--nnodes", "2"}));
    Process server(MusterArgv({"serve", "--listen", servers_port.address()}));
    const auto open = [](const Port& at) {
      return OpenAndWrite({.url = at.address(), .job = "j", .host = false, .host_timeout = 1500ms});
    };
    const JobStore client = open(servers_port), node = open(port);
    server.Signal(signal);
    host.Signal(signal);
    auto patient = std::async(std::launch::async, [&] {
      return client.store().Get("k", {.call = {.timeout = 2s}}).status();
    });
    // The host may still answer before the signal has reached all its threads.
    EXPECT_TRUE(Eventually([&] { return absl::IsCancelled(node.store().Get("k").status()); }));
    EXPECT_TRUE(IsUnreachable(node.host_status()));
    EXPECT_THAT(node.host_status().ToString(),
                AllOf(HasSubstr(port.address()), HasSubstr("use etcd or `muster serve`")));
    EXPECT_FALSE(absl::IsCancelled(patient.get()));
    EXPECT_TRUE(client.host_status().ok());
  }
}

}  // namespace
}  // namespace muster::test
