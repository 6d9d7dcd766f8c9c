#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>

#include "muster/log.h"
#include "storm.h"
#include "support/temp_dir.h"
#include "world.h"

namespace muster::test {
namespace {

class Simulation : public ::testing::Test {
 protected:
  void SetUp() override { SetLogLevel(LogLevel::kOff); }
  void TearDown() override { SetLogLevel(LogLevel::kInfo); }
};

int FromEnvironment(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoi(text);
}

std::string Replay(const std::string& scenario) {
  std::optional<World> world;
  return PlayScenario(scenario, [&](const ScenarioInput& in) {
    if (world) return world->Play(in);
    world.emplace(in);
    return std::vector<std::string>();
  });
}

TEST_F(Simulation, KeepsThePromises) {
  const int first = FromEnvironment("MUSTER_SIMULATION_SEED", 1);
  const int seeds = FromEnvironment("MUSTER_SIMULATION_SEEDS", 400);
  Storm total;
  for (int seed = first; seed < first + seeds; ++seed) {
    const Storm storm = PlayStorm(seed);
    ASSERT_FALSE(storm.failed) << "To replay it, save this in testdata/:\n\n" << storm.scenario;
    total.rounds += storm.rounds;
    for (const auto& [input, count] : storm.inputs) total.inputs[input] += count;
  }
  std::cout << seeds << " seeds, " << total.rounds << " rounds, "
            << ::testing::PrintToString(total.inputs) << '\n';
  EXPECT_GT(total.rounds, seeds / 2);
}

TEST_F(Simulation, FindsAPlantedFaultAndPrintsAScenarioThatReplays) {
  for (int seed = 1; seed <= 1'000; ++seed) {
    const Storm storm = PlayStorm(seed, " store-ignores-guards");
    if (!storm.failed) continue;
    EXPECT_EQ(Replay(storm.scenario), storm.scenario);
    return;
  }
  FAIL() << "no seed showed a fault";
}

// Scenarios that once broke a promise.
TEST_F(Simulation, ReplaysItsEarlierFinds) {
  for (const std::string& name : ScenariosIn(TESTDATA_PATH)) {
    const std::string played = Replay(ReadFile(TESTDATA_PATH "/" + name + ".txt"));
    EXPECT_THAT(played, ::testing::Not(::testing::HasSubstr("\n "))) << name;
  }
}

}  // namespace
}  // namespace muster::test
