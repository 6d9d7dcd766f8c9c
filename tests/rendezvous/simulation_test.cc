#include "simulation.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>

#include "muster/log.h"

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

TEST_F(Simulation, FindsOneRosterUniqueRanksAndNoHang) {
  const int wanted = FromEnvironment("MUSTER_SIMULATION_ROUNDS", 2'000);
  SimulationReport total;
  for (std::uint64_t seed = FromEnvironment("MUSTER_SIMULATION_SEED", 1); total.rounds < wanted;
       ++seed) {
    const SimulationReport report = Simulate({.seed = seed});
    ASSERT_THAT(report.violations, ::testing::IsEmpty()) << "with MUSTER_SIMULATION_SEED=" << seed;
    total.rounds += report.rounds;
    for (const auto& [fault, count] : report.faults) total.faults[fault] += count;
  }
  std::cout << total.rounds << " rounds, " << ::testing::PrintToString(total.faults) << '\n';
  for (const char* fault : {"death", "death of rank 0", "death of the chair", "pause", "lost lease",
                            "arrival", "twin", "reset"}) {
    EXPECT_GT(total.faults[fault], 0) << fault;
  }
}

TEST_F(Simulation, IsFixedByItsSeed) {
  EXPECT_EQ(Simulate({.seed = 7}).fingerprint, Simulate({.seed = 7}).fingerprint);
  EXPECT_NE(Simulate({.seed = 7}).fingerprint, Simulate({.seed = 8}).fingerprint);
}

TEST_F(Simulation, FindsAPlantedBug) {
  const auto two_rosters = ::testing::Contains(::testing::StartsWith("two rosters"));
  for (std::uint64_t seed = 1; seed <= 300; ++seed) {
    const SimulationReport report = Simulate({.seed = seed, .store_ignores_guards = true});
    if (::testing::Value(report.violations, two_rosters)) return;
  }
  FAIL() << "no seed showed two rosters for one generation";
}

}  // namespace
}  // namespace muster::test
