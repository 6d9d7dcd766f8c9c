// A command line's options, read as Python's argparse reads them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/call.h"

namespace muster::core {

struct Option {
  std::string name{};  // "last-call" is typed as --last-call, --last_call or --last.
  // What the help calls its value, such as "D". Empty for a switch, and "[BOOL]" for a switch that
  // may be followed by true or false. One such as "[=LIST]" is "true" unless it follows a "=".
  std::string value{};
  std::string help{};  // Empty: the help leaves it out.
  bool required = false;
  bool any_value = false;              // The next word is its value, even if it begins with "--".
  std::vector<std::string> aliases{};  // One of a single letter is typed as -r 3 or -r3.
  bool preferred = false;              // It wins an abbreviation that others share.

  bool is_switch() const { return value.empty() || value == "[BOOL]"; }
};

// Of two ways to say one thing, the earlier kind wins.
enum class Origin { kFlag, kVariable, kScheduler, kDefault };

struct Value {
  std::string text{};    // A switch's is "true" or "false".
  std::string source{};  // Such as "--rdzv_id", "PET_NNODES" or "default".
  Origin origin = Origin::kFlag;

  absl::Status Error(const std::string& problem) const;  // <source>: "<text>" <problem>
  absl::StatusOr<std::int64_t> Integer(std::int64_t min, std::int64_t max) const;
  absl::StatusOr<Value> AsSwitch() const;
};

// Values by their options' names. A bad one is an InvalidArgument that says where it came from.
struct Arguments {
  const Value* Get(std::string_view name) const;
  std::optional<std::string> Find(std::string_view name) const;
  std::string Text(std::string_view name) const { return Find(name).value_or(""); }
  bool Flag(std::string_view name) const { return Find(name) == "true"; }
  absl::StatusOr<std::optional<Duration>> FindDuration(std::string_view name) const;
  absl::StatusOr<std::optional<std::int64_t>> FindInteger(std::string_view name, std::int64_t min,
                                                          std::int64_t max) const;

  void Set(const std::string& name, Value value) { values[name] = std::move(value); }
  // Sets it unless there is a value of the same or an earlier origin.
  void Offer(const std::string& name, Value value);
  void Erase(const std::string& name) { values.erase(name); }

  std::map<std::string, Value, std::less<>> values{};
  std::vector<std::string> positionals{};
  std::vector<std::string> program{};  // The words after "--".
};

// With `program_follows`, the first word that is no option begins the program, as "--" does.
// --help and -h set "help" and end the reading. No error repeats a value, which may be secret.
absl::StatusOr<Arguments> ParseArguments(const std::vector<std::string>& words,
                                         const std::vector<Option>& options, bool program_follows);

}  // namespace muster::core
