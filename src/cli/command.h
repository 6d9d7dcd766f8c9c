// Subcommands are declared as data, so that each is a small file that never sees the parser.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/invocation.h"

namespace muster::cli {

struct Option {
  std::string name{};   // "last-call" is typed as --last-call or --last_call.
  std::string value{};  // What the help calls its value, such as "D". Empty for a flag.
  std::string help{};
  bool required = false;
};

struct Command {
  std::string name{};
  std::string summary{};                 // One line, without a full stop.
  std::vector<std::string> arguments{};  // Positional and required, such as "KEY".
  std::vector<Option> options{};
  bool takes_program = false;  // Needs "-- CMD..." at the end.
  std::string details{};       // Paragraphs for the command's own help.
  // Returns the exit code. An error is printed, and mapped to a code by ExitCodeFor.
  absl::StatusOr<int> (*run)(Invocation&) = nullptr;
  bool parses_itself = false;  // All words but its name reach it unread, as Arguments::program.
};

// In the order of the help. To add one, define it in a file of its own and list it in commands.cc.
std::vector<Command> AllCommands();

// The options that every command takes.
std::vector<Option> SharedOptions();

}  // namespace muster::cli
