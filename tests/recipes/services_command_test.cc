// muster register and muster discover.
#include <csignal>

#include "../cli/muster_command.h"
#include "fixture.h"
#include "support/etcd_cluster.h"

namespace muster::test {
namespace {

class ServiceCommands : public testing::Test {
 protected:
  Words With(const Words& words) const { return Concat({"--master", etcd_.url()}, words); }
  Words Register(const Words& words) const { return MusterArgv(With(Concat({"register"}, words))); }
  RunResult Discover(const Words& words = {}) const {
    return Muster(With(Concat({"discover", "api"}, words)));
  }

  TestEtcd etcd_;
};

TEST_F(ServiceCommands, DiscoverListsWhatIsRegisteredUntilItIsEnded) {
  EXPECT_THAT(Discover({"--json"}), Prints("[]\n"));
  Process waiter(MusterArgv(With({"discover", "api", "--wait", "2", "--json"})));
  Process second(Register({"api", "b:2", "--ttl", "10m"}));
  OutputOf(etcd_.Etcdctl({"put", etcd_.prefix() + "api/a:1", "one\tline"}));
  ASSERT_EQ(waiter.Wait(), 0) << waiter.err();
  EXPECT_EQ(waiter.out(), R"([{"index":0,"id":"one\tline","address":"a:1"},)"
                          R"({"index":1,"id":"b:2","address":"b:2"}])"
                          "\n");

  second.Signal(SIGTERM);
  EXPECT_EQ(second.Wait(), 128 + SIGTERM);
  EXPECT_EQ(second.out() + second.err(), "");
  EXPECT_THAT(Discover(), Prints("0\tone\\tline\ta:1\n"));
}

TEST_F(ServiceCommands, KilledInstanceGoesWithItsTtl) {
  Process instance(Register({"api", "a:1", "--id", "x", "--ttl", "1500ms"}));
  EXPECT_THAT(Discover({"--wait", "1"}), Prints("0\tx\ta:1\n"));
  instance.Signal(SIGKILL);
  EXPECT_TRUE(Eventually([&] { return OutputOf(Discover()).empty(); }));
}

TEST_F(ServiceCommands, FailuresHaveTheirCodes) {
  EXPECT_THAT(Discover({"--wait", "2", "--timeout", "2"}), Fails(124, "which has 0"));
  EXPECT_THAT(Discover({"--wait", "-1"}), Fails(2, "--wait"));
  EXPECT_THAT(test::Run(Register({"api", "nowhere"})), Fails(2, "\"nowhere\""));
  EXPECT_THAT(test::Run(Register({"", "a:1"})), Fails(2, "service name"));
  EXPECT_THAT(test::Run(Register({"api", "a:1", "--ttl", "0"})), Fails(2, "--ttl"));
}

TEST(ServiceCommandsInOutages, StoreThatIsDownIsUnreachable) {
  EtcdCluster etcd;
  etcd.Kill();
  const Words options = {"--master", etcd.url(), "--timeout", "300ms"};
  EXPECT_THAT(Muster(Concat(options, {"register", "api", "a:1"})), Fails(69, etcd.endpoint()));
  EXPECT_THAT(Muster(Concat(options, {"discover", "api", "--wait=1"})), Fails(69, etcd.endpoint()));
}

TEST(ServiceCommandsInOutages, EntryComesBackAfterEtcdIsWiped) {
  EtcdCluster etcd;
  const ProcessOptions env{.env = {{"MUSTER_MASTER", etcd.url()}}};
  const Process instance(MusterArgv({"register", "api", "a:1", "--id", "x"}), env);
  const Words discover = {"discover", "api", "--wait", "1", "--timeout", "30"};
  EXPECT_THAT(Muster(discover, env), Prints("0\tx\ta:1\n"));
  etcd.Wipe();
  EXPECT_THAT(Muster(discover, env), Prints("0\tx\ta:1\n"));
}

}  // namespace
}  // namespace muster::test
