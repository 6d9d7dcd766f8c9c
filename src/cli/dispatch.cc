// From the words that were typed to a command's exit code.
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "cli/command.h"
#include "muster/version.h"

namespace muster::cli {
namespace {

absl::Status UsageError(const std::string& message, const std::string& command = "") {
  return absl::InvalidArgumentError(
      absl::StrCat(message, " (see muster ", command, command.empty() ? "" : " ", "--help)"));
}

// Stores the positional arguments under their names, and checks that nothing is missing.
absl::Status Complete(const Command& command, Arguments& arguments) {
  std::vector<std::string>& given = arguments.positionals;
  if (!command.takes_program) {
    for (const std::string& word : std::exchange(arguments.program, {})) given.push_back(word);
  }
  const std::vector<std::string>& names = command.arguments;
  std::string problem;
  for (const Option& option : command.options) {
    if (option.required && !arguments.Get(option.name))
      problem = "--" + option.name + " is required";
  }
  if (given.size() < names.size() && !names[given.size()].starts_with('[')) {
    problem = names[given.size()] + " is missing";
  } else if (command.takes_program && arguments.program.empty()) {
    problem = "the program to run is missing; put it after --";
  } else if (given.size() > names.size()) {
    problem = absl::StrCat("too many arguments: ", command.name, " takes ", names.size(), ", not ",
                           given.size());
  }
  if (!problem.empty()) return UsageError(problem, command.name);
  for (std::size_t i = 0; i < given.size(); ++i) arguments.Set(names[i], {given[i], names[i]});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> Dispatch(std::vector<std::string> words) {
  if (!words.empty() && words[0] == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  // The options before the command's name are read twice: first only to find that name.
  std::vector<Option> options = SharedOptions();
  options.push_back({"version"});
  absl::StatusOr<Arguments> arguments = core::ParseArguments(words, options, true);
  if (!arguments.ok()) return UsageError(core::MessageOf(arguments.status()));
  if (arguments->Flag("help")) return Print(GeneralHelp());
  const std::string version = "muster " + std::string(Version()) + "\n";
  if (arguments->Flag("version")) return Print(version);
  if (arguments->program.empty()) return UsageError("no command given");
  const auto found = Commands().find(arguments->program[0]);
  if (found == Commands().end()) {
    return UsageError("unknown command " + core::Quote(arguments->program[0]));
  }
  const Command& command = found->second;
  words.erase(words.end() - std::ssize(arguments->program));

  if (command.parses_itself) {
    arguments = Arguments{.program = words};
  } else {
    options.insert(options.end(), command.options.begin(), command.options.end());
    for (Option& option : options) option.any_value |= option.value == "OLD";
    arguments = core::ParseArguments(words, options, false);
    if (!arguments.ok()) return UsageError(core::MessageOf(arguments.status()), command.name);
    if (arguments->Flag("help")) return Print(CommandHelp(command));
    if (arguments->Flag("version")) return Print(version);
    if (absl::Status whole = Complete(command, *arguments); !whole.ok()) return whole;
  }
  absl::StatusOr<Invocation> invocation = Invocation::Create(*std::move(arguments));
  if (!invocation.ok()) return invocation.status();
  absl::StatusOr<int> result = command.run(*invocation);
  invocation->CloseStore(result.ok() ? *result : ExitCodeFor(result.status()));
  return result;
}

}  // namespace muster::cli
