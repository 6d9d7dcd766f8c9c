#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "muster/etcd_client.h"
#include "support/etcd_cluster.h"
#include "support/relay.h"

namespace muster {
namespace {

using ::testing::HasSubstr;

test::RunResult BriefSoak(std::vector<std::string> argv) {
  argv.insert(argv.begin(), {SOAK_SOAK_PATH, "--cycles", "4", "--period", "1"});
  return test::Run(argv, {}, std::chrono::minutes(4));
}

TEST(Soak, CountsStayFlat) {
  const test::RunResult result = BriefSoak({"--counts-only"});
  EXPECT_EQ(result.exit_code, 0) << result;
}

TEST(Soak, FailsOnALeak) {
  const test::RunResult result = BriefSoak({"--plant-leak"});
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.out, HasSubstr("these grew: resident KiB, "));
  EXPECT_THAT(result.out, HasSubstr("threads, descriptors, etcd keys, etcd leases, etcd watches"));
}

TEST(Soak, FailsWhenWorkStops) {
  const test::RunResult result = BriefSoak({"--plant-stall", "--patience", "1"});
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.out, HasSubstr("FAILED: no progress in stall"));
}

TEST(Soak, HangingUpDuringAHandshakeLeavesNoConnection) {
  const test::EtcdCluster etcd;
  for (const bool destroy : {false, true}) {
    test::Relay relay(etcd.endpoint());
    relay.Stall();
    std::optional<Store> client =
        RetryingEtcdClient::Create({.endpoints = {relay.endpoint()}}).value();
    EXPECT_FALSE(client->Get("k", {.call = {.timeout = std::chrono::milliseconds(500)}}).ok());
    ASSERT_TRUE(test::Eventually([&] { return relay.stats().open_sockets > 0; }));
    destroy ? client.reset() : client->Close();
    relay.Heal();
    EXPECT_TRUE(test::Eventually([&] { return relay.stats().open_sockets == 0; })) << destroy;
  }
}

}  // namespace
}  // namespace muster
