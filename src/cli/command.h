// Subcommands are declared as data, so that each is a small file that never sees the parser.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "cli/exit_code.h"
#include "cli/invocation.h"
#include "cli/output.h"

namespace muster::cli {

using core::Json;
using core::Option;

struct Command {
  std::string name{};
  std::string summary{};                 // One line, without a full stop.
  std::vector<std::string> arguments{};  // Positional, such as "KEY", or "[KEY]" if optional.
  std::vector<Option> options{};
  bool takes_program = false;  // Needs "-- CMD..." at the end.
  std::string details{};       // Paragraphs for the command's own help.
  // Returns the exit code. An error is printed, and mapped to a code by ExitCodeFor.
  absl::StatusOr<int> (*run)(Invocation&) = nullptr;
  bool parses_itself = false;  // All words but its name reach it unread, as Arguments::program.
};

// By name.
std::map<std::string, Command>& Commands();

// A file in commands/ adds its command by defining one of these.
struct Registered {
  explicit Registered(const Command& command) { Commands()[command.name] = command; }
};

// The options that every command takes.
std::vector<Option> SharedOptions();

std::string GeneralHelp();
std::string CommandHelp(const Command& command);

// Runs the command that `words` ask for. They leave out the program's name.
absl::StatusOr<int> Dispatch(std::vector<std::string> words);

}  // namespace muster::cli
