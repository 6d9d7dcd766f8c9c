#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "support/process.h"

namespace muster {
namespace {

using ::testing::HasSubstr;

test::RunResult BriefSoak(std::vector<std::string> argv) {
  argv.insert(argv.begin(), {SOAK_SOAK_PATH, "--cycles", "4", "--period", "1", "--counts-only"});
  return test::Run(argv, {}, std::chrono::minutes(4));
}

TEST(Soak, CountsStayFlat) {
  const test::RunResult result = BriefSoak({});
  EXPECT_EQ(result.exit_code, 0) << result;
}

TEST(Soak, FailsOnALeak) {
  const test::RunResult result = BriefSoak({"--plant-leak"});
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.out,
              HasSubstr("these grew: threads, descriptors, etcd keys, etcd leases, etcd watches"));
}

TEST(Soak, FailsWhenWorkStops) {
  const test::RunResult result = BriefSoak({"--plant-stall", "--patience", "1"});
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.out, HasSubstr("FAILED: no progress in stall"));
}

}  // namespace
}  // namespace muster
