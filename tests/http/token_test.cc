// Who needs a token, and where it comes from.
#include "embedded/token.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <future>
#include <iterator>
#include <latch>
#include <set>
#include <string>
#include <vector>

#include "machines.h"
#include "muster/connect.h"
#include "raw_client.h"
#include "support/temp_dir.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

constexpr char kTokenFile[] = ".config/muster/token";
constexpr char kOutward[] = "10.9.8.7:29400";

MATCHER(IsDeniedWithBothRemedies, "") {
  return arg.exit_code == 77 && arg.err.find("MUSTER_TOKEN") != std::string::npos &&
         arg.err.find("--no-auth") != std::string::npos;
}

ProcessOptions AtHome(const TempDir& home) { return {.env = {{"HOME", home.path()}}}; }

TEST(HomeToken, AllWhoRaceToMakeItGetTheSame) {
  constexpr int kRacers = 16;
  std::set<std::string> of_each_home;
  for (int round = 0; round < 20; ++round) {
    const TempDir home;
    std::latch start(kRacers);
    std::vector<std::future<std::string>> racers;
    for (int i = 0; i < kRacers; ++i) {
      racers.push_back(std::async(std::launch::async, [&] {
        start.arrive_and_wait();
        return embedded::HomeToken(home.path()).value();
      }));
    }
    for (auto& racer : racers) {
      const std::string token = racer.get();
      EXPECT_EQ(token + "\n", ReadFile(home / kTokenFile));
      of_each_home.insert(token);
    }
    using std::filesystem::perms;
    EXPECT_EQ(std::filesystem::status(home / kTokenFile).permissions(),
              perms::owner_read | perms::owner_write);
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(home / ".config/muster"), {}), 1);
  }
  EXPECT_EQ(of_each_home.size(), 20);
}

TEST(HomeToken, AFileThatOthersCanReadOrThatIsDamagedIsRefusedAndNotShown) {
  const TempDir home;
  const std::string token = embedded::HomeToken(home.path()).value();
  ASSERT_EQ(chmod((home / kTokenFile).c_str(), 0640), 0);
  EXPECT_THAT(embedded::HomeToken(home.path()).status().ToString(),
              AllOf(HasSubstr("UNAUTHENTICATED"), HasSubstr("chmod 600"), Not(HasSubstr(token))));
  ASSERT_EQ(chmod((home / kTokenFile).c_str(), 0600), 0);
  EXPECT_EQ(embedded::HomeToken(home.path()).value(), token);
  home.Write(kTokenFile, "");
  EXPECT_THAT(embedded::HomeToken(home.path()).status().ToString(), HasSubstr("is empty"));
}

TEST(HomeToken, IsLeftAloneOnLoopback) {
  const TempDir home;
  const Process server(MusterArgv({"serve", "--listen", "127.0.0.1:0"}), AtHome(home));
  EXPECT_THAT(Muster({"put", "k", "v", "--master", UrlOf(server)}, AtHome(home)), Prints(""));
  EXPECT_TRUE(std::filesystem::is_empty(home.path()));
}

TEST(BeyondLoopback, TheLibraryIsClosedByDefault) {
  if (RanInOwnNetwork()) return;
  const TempDir home;
  setenv("HOME", home.path().c_str(), 1);
  const Store early = Connect(kOutward).value();
  for (const char* listen : {kOutward, "0.0.0.0:29400"}) {
    const HttpStoreServer server = HttpStoreServer::Start({.listen = listen}).value();
    EXPECT_EQ(server.token() + "\n", ReadFile(home / kTokenFile));
    EXPECT_THAT(Ask(std::string("http://") + kOutward, "GET /"), StartsWith("401 "));
    EXPECT_TRUE(early.GrantLease(1h).ok()) << "it came before the file, and outlives a new one";
    const Store one_try = Connect(kOutward, {.retry = RetryPolicy::Fixed(1, 0ms)}).value();
    std::vector<std::future<absl::Status>> puts;
    for (int i = 0; i < 8; ++i) {
      puts.push_back(std::async(std::launch::async, [&] {
        return one_try.Put("k", "v", {.delivery = Delivery::kAtMostOnce}).status();
      }));
    }
    for (auto& put : puts) EXPECT_EQ(put.get(), absl::OkStatus());
    EXPECT_EQ(one_try.Get("k").value().kv.value().version, 8);
    EXPECT_TRUE(absl::IsUnauthenticated(Connect(kOutward, {.token = "other"})->Get("k").status()));
    std::filesystem::remove(home / kTokenFile);
  }

  const JobStore host = JobStore::Open({.url = kOutward, .job = "j"}).value();
  EXPECT_EQ(host.token() + "\n", ReadFile(home / kTokenFile));
  EXPECT_TRUE(host.store().Put("k", "v").ok());
  EXPECT_TRUE(JobStore::Open({.url = kOutward, .job = "j"})->store().Get("k").value().kv);
  EXPECT_THAT(Ask(std::string("http://") + kOutward, "GET /"), StartsWith("401 "));

  setenv("MUSTER_TOKEN", "chosen", 1);
  const HttpStoreServer chosen = HttpStoreServer::Start({.listen = "10.9.8.7:0"}).value();
  EXPECT_EQ(chosen.token(), "chosen");
  EXPECT_TRUE(Connect(chosen.url())->Put("k", "v").ok());
  const auto open = HttpStoreServer::Start({.listen = "10.9.8.7:0", .no_auth = true}).value();
  EXPECT_THAT(Ask(open.url(), "GET /"), StartsWith("200 "));
  EXPECT_FALSE(
      HttpStoreServer::Start({.listen = "10.9.8.7:0", .token = "t", .no_auth = true}).ok());
}

TEST(BeyondLoopback, NodesThatShareAHomeSetNothingAndOthersAreRefusedAtOnce) {
  if (RanInOwnNetwork()) return;
  const TempDir shared;
  const TempDir other;
  const Words job = {"--master", kOutward, "--job", "j", "--nnodes", "2", "--timeout", "10m"};
  // The nested command shows that a worker is let in too.
  const Words run = Concat(Concat({"run"}, job), {MUSTER_CLI_PATH, "jobs", "--master", kOutward});
  Process host(MusterArgv(run), AtHome(shared));
  ASSERT_TRUE(host.WaitForErr("hosting the master")) << host.err();
  const std::string token = embedded::HomeToken(shared.path()).value();
  const ProcessOptions wrong{.env = {{"HOME", shared.path()}, {"MUSTER_TOKEN", "hunter2"}}};
  const ProcessOptions homeless{.env = {{"HOME", other / "absent"}}};
  for (const ProcessOptions& stranger : {AtHome(other), wrong, homeless}) {
    for (const Words& words : {run, Concat({"sync"}, job), Words{"get", "k", "--master", kOutward},
                               Words{"lock", "l", "--master", kOutward, "--", "true"}}) {
      const RunResult refused = Muster(words, stranger);
      EXPECT_THAT(refused, IsDeniedWithBothRemedies());
      EXPECT_THAT(refused.err, AllOf(Not(HasSubstr(token)), Not(HasSubstr("hunter2"))));
    }
  }
  EXPECT_THAT(Muster({"put", "k", "v", "--master", kOutward},
                     {.env = {{"HOME", other.path()}, {"MUSTER_TOKEN", token}}}),
              Prints(""));
  EXPECT_THAT(OutputOf(Muster(run, AtHome(shared))), HasSubstr("JOB"));
  EXPECT_EQ(host.Wait(), 0) << host.err();
  EXPECT_THAT(host.out() + host.err(), Not(HasSubstr(token)));
}

TEST(BeyondLoopback, WithNowhereToKeepATokenAMasterNeverOpensItsDoor) {
  if (RanInOwnNetwork()) return;
  const TempDir home;
  const auto read_only = [&](const std::string& arguments) {
    return test::Run(
        {"unshare", "--mount", "sh", "-c",
         "mount -t tmpfs -o ro none \"$HOME\" && exec $0 " + arguments, MUSTER_CLI_PATH},
        AtHome(home));
  };
  const std::string at = std::string(" ") + kOutward;
  for (const std::string& arguments :
       {"serve --listen" + at, std::string("sync --job j --nnodes 2"),
        "run --job j --nnodes 2 --master" + at + " true"}) {
    EXPECT_THAT(read_only(arguments), AllOf(IsDeniedWithBothRemedies(), Fails(77, "Read-only")));
  }
  EXPECT_EQ(read_only("run --job j --nnodes 1 --master" + at + " true").exit_code, 0);
  // This user has no account, and so no home folder at all.
  EXPECT_THAT(test::Run({"unshare", "--map-user=54321", "env", "-u", "HOME", MUSTER_CLI_PATH,
                         "serve", "--listen", kOutward}),
              AllOf(IsDeniedWithBothRemedies(), Fails(77, "HOME is not set")));
}

TEST(BeyondLoopback, NoAuthLetsPaddleIn) {
  if (RanInOwnNetwork()) return;
  const TempDir home;
  const Process server(MusterArgv({"serve", "--listen", kOutward, "--no-auth"}),
                       {.env = {{"HOME", home.path()}, {"MUSTER_TOKEN", "t"}}});
  EXPECT_THAT(test::Run({"python3", PADDLE_JOIN_PATH, AddressOf(UrlOf(server)), "2", "0"}),
              Prints("1 0 with 0 idle\n"));
  EXPECT_TRUE(server.WaitForErr("without a token"));

  const Process first(MusterArgv({"run", "--no_auth", "--job=j", "--nnodes=2", "true"}),
                      AtHome(home));
  ASSERT_TRUE(first.WaitForErr("-- true\n")) << first.err();
  EXPECT_THAT(test::Run({"sh", "-c", JoinCommandOf(first)}, AtHome(home)), Prints(""));
  EXPECT_TRUE(std::filesystem::is_empty(home.path()));
  EXPECT_THAT(Muster({"serve", "--listen", kOutward, "--no-auth", "--token-file", "f"}),
              Fails(2, "not both"));
}

}  // namespace
}  // namespace muster::test
