// Makes up a scenario from a seed, and plays it to a World as it goes.
#pragma once

#include <map>
#include <string>

namespace muster::test {

struct Storm {
  std::string scenario{};  // With each broken promise below the line that led to it.
  bool failed = false;
  int rounds = 0;
  std::map<std::string, int> inputs{};  // How many there were of each kind.
};

// `job_flags` are added to the scenario's first line.
Storm PlayStorm(int seed, const std::string& job_flags = "");

}  // namespace muster::test
