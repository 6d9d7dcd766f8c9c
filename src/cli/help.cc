#include "cli/command.h"

namespace muster::cli {
namespace {

std::string Spelling(const Option& option) {
  if (option.value.starts_with("[=")) return "--" + option.name + option.value;
  return "--" + option.name + (option.is_switch() ? "" : " " + option.value);
}

std::string OptionSection(const std::string& title, const std::vector<Option>& options) {
  if (options.empty()) return "";
  std::vector<Row> rows;
  for (const Option& option : options) {
    if (!option.help.empty()) rows.push_back({"", Spelling(option), option.help});
  }
  return "\n" + title + ":\n" + FormatTable(rows);
}

std::string SharedSection() {
  return OptionSection("Options of every command, before or after its name", SharedOptions());
}

}  // namespace

std::string GeneralHelp() {
  std::vector<Row> rows;
  for (const auto& [name, command] : Commands()) rows.push_back({"", name, command.summary});
  return "muster gets the nodes of a job to find each other, agree on ranks and survive failures.\n"
         "\nUsage: muster COMMAND [ARGUMENT...] [OPTION...]\n"
         "       muster COMMAND --help\n"
         "       muster --version\n"
         "\nCommands:\n" +
         FormatTable(rows) + SharedSection() +
         "\nExit codes: 0 done; 1 a plain no; 2 bad usage or input; 69 store unreachable;\n"
         "70 another failure; 74 stdin or stdout failed; 75 outcome unknown; 77 denied;\n"
         "124 what was waited for did not come in time.\n";
}

std::string CommandHelp(const Command& command) {
  std::string usage = "Usage: muster " + command.name;
  for (const std::string& argument : command.arguments) usage += " " + argument;
  for (const Option& option : command.options) {
    if (option.required) usage += " " + Spelling(option);
  }
  usage += command.takes_program ? " [OPTION...] -- CMD...\n" : " [OPTION...]\n";
  const std::string details = command.details.empty() ? "" : "\n" + command.details + "\n";
  return command.summary + ".\n\n" + usage + details + OptionSection("Options", command.options) +
         SharedSection();
}

}  // namespace muster::cli
