// Settings as text, each with its origin, before they are checked.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "launch/config/settings.h"

namespace muster::launch {

// Of two ways to say one thing, the earlier kind wins.
enum class Origin { kFlag, kVariable, kScheduler, kDefault };

struct Value {
  std::string text{};
  std::string source{};
  Origin origin = Origin::kFlag;

  // "<source>: "<text>" <problem>"
  absl::Status Error(const std::string& problem) const;
  absl::StatusOr<int> Integer(int min, int max) const;
};

// By the flag's name in muster's spelling.
class RawSettings {
 public:
  const Value* Find(const std::string& name) const;
  std::string Text(const std::string& name) const;
  bool On(const std::string& name) const { return Text(name) == "true"; }
  void Set(const std::string& name, Value value) { values_[name] = std::move(value); }
  // Sets it unless there is a value of the same or an earlier origin.
  void Offer(const std::string& name, Value value);
  // Whether "nnodes" allows only one node.
  bool Alone() const;
  void Erase(const std::string& name) { values_.erase(name); }

 private:
  std::map<std::string, Value> values_;
};

// Without a line end. Empty if it is not set.
std::string Variable(const Environment& env, const std::string& name);
// Trimmed, and without empty items.
std::vector<std::string> SplitList(const std::string& text);
// "host:port", unless `host` has a port already.
std::string WithPort(const std::string& host, const std::string& port);

struct CommandLine {
  RawSettings raw{};
  std::map<std::string, std::string> extra{};
  std::vector<std::string> program{};
  bool help = false;
};

absl::StatusOr<CommandLine> ReadFlags(const std::vector<std::string>& words,
                                      const std::vector<LaunchFlag>& extra_flags);
absl::Status ReadVariables(const Environment& env, RawSettings& raw);
// Offers what Slurm or Kubernetes says.
absl::Status ReadScheduler(const Environment& env, RawSettings& raw);

}  // namespace muster::launch
