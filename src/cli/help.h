#pragma once

#include <string>
#include <vector>

#include "cli/command.h"

namespace muster::cli {

std::string GeneralHelp(const std::vector<Command>& commands);
std::string CommandHelp(const Command& command);

}  // namespace muster::cli
