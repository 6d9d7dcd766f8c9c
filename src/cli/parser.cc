// The only file that includes CLI11. The subcommand and the words after "--" are split off first,
// because CLI11's own subcommands would give a meaning to keys and values such as "get" or "++".
#include "cli/parser.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "absl/strings/numbers.h"
#include "base/text.h"

namespace muster::cli {
namespace {

using Words = std::vector<std::string>;

absl::Status UsageError(const std::string& message, const Command* command) {
  const std::string name = command == nullptr ? "" : command->name + " ";
  return absl::InvalidArgumentError(message + " (see muster " + name + "--help)");
}

bool LooksLikeOption(const std::string& word) { return word.size() > 1 && word[0] == '-'; }

std::string WithoutValue(const std::string& word) { return word.substr(0, word.find('=')); }

std::string WithUnderscores(std::string name) {
  std::replace(name.begin(), name.end(), '-', '_');
  return name;
}

const Option* FindOption(const std::vector<Option>& options, const std::string& word) {
  const std::string typed = WithoutValue(word);
  for (const Option& option : options) {
    if (typed == "--" + option.name || typed == "--" + WithUnderscores(option.name)) return &option;
  }
  return nullptr;
}

// Whether the word after this one is its value.
bool TakesNextWord(const std::vector<Option>& options, const std::string& word) {
  const Option* option = FindOption(options, word);
  return option != nullptr && !option->value.empty() && word == WithoutValue(word);
}

// Put before each option's value, or CLI11 would act on such values as "", "{}" and "[[aa]]".
constexpr char kMark = 'v';

struct Split {
  Words before{}, after{};  // The first "--" that is no option's value.
};

Split SplitAtDashes(const Words& words, const std::vector<Option>& options) {
  Split split;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == "--") {
      split.after.assign(word + 1, words.end());
      break;
    }
    const Option* option = FindOption(options, *word);
    const std::string name = WithoutValue(*word);
    if (option != nullptr && !option->value.empty() && *word != name) {
      split.before.insert(split.before.end(), {name, kMark + word->substr(name.size() + 1)});
      continue;
    }
    split.before.push_back(*word);
    if (TakesNextWord(options, *word) && word + 1 != words.end()) {
      split.before.push_back(kMark + *++word);
    }
  }
  return split;
}

// Fills in the options, and returns the other words in order. Throws CLI11's errors.
Words ReadOptions(const Words& words, const std::vector<Option>& options, Arguments& arguments) {
  CLI::App app;
  app.allow_extras();
  app.add_flag_callback("--version", [] { throw CLI::CallForVersion(); });
  for (const Option& option : options) {
    std::string names = "--" + option.name;
    if (option.name != WithUnderscores(option.name)) names += ",--" + WithUnderscores(option.name);
    const auto keep = [&arguments, name = option.name](const std::string& value) {
      arguments.values[name] = value;
    };
    if (option.value.empty()) {
      app.add_flag_function(names, [keep](std::int64_t on) { keep(on > 0 ? "true" : "false"); });
    } else {
      const CLI::callback_t keep_last = [keep](const CLI::results_t& results) {
        keep(results.back().substr(sizeof kMark));
        return true;
      };
      app.add_option(names, keep_last)->take_last();
    }
  }
  app.parse(Words(words.rbegin(), words.rend()));
  return app.remaining();
}

bool IsNegativeNumber(const std::string& word) { return word[1] >= '0' && word[1] <= '9'; }

absl::Status ReadPositionals(Words words, const Words& after_dashes, const Command& command,
                             Arguments& arguments) {
  for (const std::string& word : words) {
    if (LooksLikeOption(word) && !IsNegativeNumber(word)) {
      return UsageError("unknown option " + core::Quote(WithoutValue(word)), &command);
    }
  }
  Words& rest = command.takes_program ? arguments.program : words;
  rest.insert(rest.end(), after_dashes.begin(), after_dashes.end());

  const Words& names = command.arguments;
  // One in brackets, as "[KEY]", may be left out.
  if (words.size() < names.size() && !names[words.size()].starts_with('[')) {
    return UsageError(names[words.size()] + " is missing", &command);
  }
  if (command.takes_program && arguments.program.empty()) {
    return UsageError("the program to run is missing; put it after --", &command);
  }
  if (words.size() > names.size()) {
    return UsageError("too many arguments: " + command.name + " takes " +
                          std::to_string(names.size()) + ", not " + std::to_string(words.size()),
                      &command);
  }
  for (std::size_t i = 0; i < words.size(); ++i) arguments.values[names[i]] = words[i];
  return absl::OkStatus();
}

absl::StatusOr<CommandLine> ParseFor(const Command& command, const Words& words) {
  std::vector<Option> options = SharedOptions();
  options.insert(options.end(), command.options.begin(), command.options.end());
  const Split split = SplitAtDashes(words, options);

  const std::string bad_flag = "a flag takes no value other than =true or =false";
  for (const std::string& word : split.before) {
    // Some releases of CLI11 take any other value for false.
    const std::size_t equals = word.find('=');
    if (bool on = false; equals != std::string::npos && FindOption(options, word) != nullptr &&
                         !absl::SimpleAtob(word.substr(equals + 1), &on)) {
      return UsageError(bad_flag, &command);
    }
  }

  CommandLine line{.command = &command};
  Words positionals;
  try {
    positionals = ReadOptions(split.before, options, line.arguments);
  } catch (const CLI::CallForHelp&) {
    return CommandLine{.action = CommandLine::Action::kHelp, .command = &command};
  } catch (const CLI::CallForVersion&) {
    return CommandLine{.action = CommandLine::Action::kVersion};
  } catch (const CLI::ArgumentMismatch&) {
    return UsageError(split.before.back() + " needs a value", &command);
  } catch (const CLI::Error& error) {
    return UsageError(error.what(), &command);
  } catch (const std::logic_error&) {  // CLI11 lets std::stoll's errors through.
    return UsageError(bad_flag, &command);
  }
  const absl::Status read = ReadPositionals(positionals, split.after, command, line.arguments);
  if (!read.ok()) return read;
  for (const Option& option : options) {
    if (option.required && !line.arguments.Find(option.name)) {
      return UsageError("--" + option.name + " is required", &command);
    }
  }
  return line;
}

}  // namespace

absl::StatusOr<CommandLine> ParseCommandLine(Words words, const std::vector<Command>& commands) {
  if (!words.empty() && words[0] == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  const std::vector<Option> shared = SharedOptions();
  std::size_t at = 0;
  for (; at < words.size() && LooksLikeOption(words[at]); ++at) {
    const std::string& word = words[at];
    if (word == "--help" || word == "-h") return CommandLine{.action = CommandLine::Action::kHelp};
    if (word == "--version") return CommandLine{.action = CommandLine::Action::kVersion};
    if (FindOption(shared, word) == nullptr) {
      return UsageError(core::Quote(WithoutValue(word)) + " is no option before the command",
                        nullptr);
    }
    if (TakesNextWord(shared, word)) ++at;
  }
  if (at >= words.size()) return UsageError("no command given", nullptr);
  for (const Command& command : commands) {
    if (command.name != words[at]) continue;
    words.erase(words.begin() + static_cast<std::ptrdiff_t>(at));
    if (command.parses_itself)
      return CommandLine{.command = &command, .arguments = {.program = words}};
    return ParseFor(command, words);
  }
  return UsageError("unknown command " + core::Quote(words[at]), nullptr);
}

}  // namespace muster::cli
