// Runs the rendezvous through storms of faults, from one thread and on a manual clock.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace muster::test {

struct SimulationPlan {
  std::uint64_t seed = 1;  // It fixes the job's size and all that happens.
  int rounds = 100;
  bool store_ignores_guards = false;  // A planted bug: changes of state are not compared first.
};

struct SimulationReport {
  std::vector<std::string> violations{};  // The run ends with the storm that has the first.
  int rounds = 0;
  std::map<std::string, int> faults{};  // How often each kind struck.
  std::uint64_t fingerprint = 0;        // Of every round and its moment.
};

SimulationReport Simulate(const SimulationPlan& plan);

}  // namespace muster::test
