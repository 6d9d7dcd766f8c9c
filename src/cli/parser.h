#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/arguments.h"
#include "cli/command.h"

namespace muster::cli {

struct CommandLine {
  enum class Action { kRun, kHelp, kVersion };

  Action action = Action::kRun;
  const Command* command = nullptr;  // One of `commands`. Always set for kRun.
  Arguments arguments{};
};

// `words` leaves out the program's name. Errors never repeat an option's value, which may be
// secret.
absl::StatusOr<CommandLine> ParseCommandLine(std::vector<std::string> words,
                                             const std::vector<Command>& commands);

}  // namespace muster::cli
