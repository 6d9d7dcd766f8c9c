// Scripted tests of a state machine, as text. A line at the left margin is an input, the indented
// lines after it are what the machine did, and a line that begins with # is a comment:
//
//   # The node is told to stop.
//   5s shutdown
//       stop-workers
//
// With MUSTER_REWRITE_SCENARIOS=1 the indented lines are written anew; review them with git diff.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace muster::test {

// `1.5s worker-ended rank=1 why="out of memory"`. The time may be left out.
class ScenarioInput {
 public:
  explicit ScenarioInput(const std::string& line, std::chrono::milliseconds before = {});

  std::chrono::milliseconds time() const { return time_; }
  const std::string& name() const { return name_; }
  bool Has(const std::string& field) const { return fields_.contains(field); }
  std::string Text(const std::string& field, const std::string& otherwise = "") const;
  int Number(const std::string& field, int otherwise = 0) const;
  std::chrono::milliseconds Time(const std::string& field,
                                 std::chrono::milliseconds otherwise = {}) const;

 private:
  std::chrono::milliseconds time_;
  std::string name_;
  std::map<std::string, std::string> fields_;
};

// "1.5s"
std::string ScenarioTime(std::chrono::milliseconds time);

using ScenarioStep = std::function<std::vector<std::string>(const ScenarioInput&)>;

// `script` with the outputs that `step` gives.
std::string PlayScenario(const std::string& script, const ScenarioStep& step);
// The same for a file, which is rewritten if the variable says so.
std::string PlayScenarioFile(const std::string& path, const ScenarioStep& step);

// The names of a folder's .txt files, less that ending. Throws if there are none.
std::vector<std::string> ScenariosIn(const std::string& folder);

}  // namespace muster::test
