// `muster serve`, and the commands on top of it.
#include <gtest/gtest.h>

#include <csignal>
#include <list>

#include "machines.h"
#include "raw_client.h"

namespace muster::test {
namespace {

using ::testing::HasSubstr;

TEST(Serve, PrintsItsUrlAndTakesItsTokenFromTheEnvironment) {
  const ProcessOptions token{.env = {{"MUSTER_TOKEN", "s3cret\n"}}};
  Process server(MusterArgv({"serve", "--listen", "127.0.0.1:0", "--log-level=debug"}), token);
  const std::string url = UrlOf(server);
  EXPECT_THAT(Muster({"put", "k", "v", "--master", url}, token), Prints(""));
  EXPECT_THAT(Muster({"get", "k", "--master", AddressOf(url)}, token), Prints("v\n"));
  const TempDir home;
  EXPECT_THAT(Muster({"get", "k", "--master", url}, {.env = {{"HOME", home.path()}}}),
              Fails(77, "MUSTER_TOKEN"));
  EXPECT_THAT(Muster({"serve", "--listen", AddressOf(url)}), Fails(2, "already in use"));
  EXPECT_THAT(Muster({"serve"}), Fails(2, "--listen"));
  server.Signal(SIGTERM);
  EXPECT_EQ(server.Wait(), 0);
  EXPECT_EQ(server.err(), "");
  EXPECT_THAT(Muster({"get", "k", "--master", url, "--timeout", "200ms"}),
              Fails(69, AddressOf(url)));
}

TEST(Serve, ListensOnAUrlLikeTheOneItPrints) {
  const Process server(MusterArgv({"serve", "--listen", "http://127.0.0.1:0/"}));
  EXPECT_THAT(Muster({"serve", "--listen", UrlOf(server)}), Fails(2, "already in use"));
  EXPECT_THAT(Muster({"serve", "--listen", "etcd://127.0.0.1:0"}), Fails(2, "http://HOST:PORT"));
}

TEST(MemoryUrl, IsRefusedByCommandsThatAreForOthersToSee) {
  for (const Words& words : {Words{"lock", "l", "--master", "memory://", "--", "true"},
                             Words{"register", "s", "127.0.0.1:1", "--master", " Memory://d"},
                             Words{"discover", "s", "--master", "memory://"}}) {
    EXPECT_THAT(Muster(words), Fails(2, "no other process"));
  }
}

TEST(Serve, WarnsBeyondLoopbackOnlyWithNoAuth) {
  if (!CanMakeNetworks()) GTEST_SKIP() << "this user may not make network namespaces";
  const std::string serve = "$0 serve --timeout 1ms --listen ";
  EXPECT_THAT(InOwnNetwork(serve + "10.9.8.7:0 --no-auth").err, HasSubstr("without a token"));
  EXPECT_THAT(InOwnNetwork(serve + "0.0.0.0:0 --no-auth").err, HasSubstr("without a token"));
  const RunResult guarded = InOwnNetwork(serve + "10.9.8.7:80");
  EXPECT_THAT(guarded, Prints("http://10.9.8.7:80\n"));
  EXPECT_EQ(guarded.err, "");
  EXPECT_THAT(InOwnNetwork(serve + "10.1.1.1:80"), Fails(2, "no such address"));
}

TEST(Serve, PythonJoinsSixteenNodesByPaddlesStepsBesideIdleConnections) {
  const Process server(MusterArgv({"serve", "--listen", "127.0.0.1:0"}));
  EXPECT_THAT(test::Run({"python3", PADDLE_JOIN_PATH, AddressOf(UrlOf(server)), "16", "100"}),
              Prints("15 14 13 12 11 10 9 8 7 6 5 4 3 2 1 0 with 100 idle\n"));
}

TEST(Serve, OutOfDescriptorsItClosesIdleConnections) {
  const Process server(
      {"bash", "-c", "ulimit -n 64; exec $0 serve --listen 127.0.0.1:0", MUSTER_CLI_PATH});
  const std::string url = UrlOf(server);
  const Process watch(MusterArgv({"watch", "k", "--json", "--master", url}));
  ASSERT_TRUE(watch.WaitForOut("snapshot"));
  std::list<RawClient> idle;
  for (int i = 0; i < 150; ++i) idle.emplace_back(url);
  EXPECT_THAT(Muster({"put", "k", "v", "--master", url, "--timeout", "20s"}), Prints(""));
  EXPECT_TRUE(watch.WaitForOut("\"put\""));
  EXPECT_TRUE(server.WaitForErr("ulimit -n"));
}

}  // namespace
}  // namespace muster::test
