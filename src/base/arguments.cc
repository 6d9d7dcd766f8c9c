#include "base/arguments.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/text.h"

namespace muster::core {
namespace {

// `typed` is such as "--rdzv_i" or "-r". It is completed in place, for the messages.
absl::StatusOr<const Option*> FindOption(const std::vector<Option>& options, std::string& typed) {
  const std::string wanted = absl::StrReplaceAll(typed, {{"_", "-"}});
  std::map<const Option*, std::string> found;
  for (const Option& option : options) {
    std::vector<std::string> names = option.aliases;
    names.insert(names.begin(), option.name);
    for (const std::string& name : names) {
      const std::string spelling = (name.size() == 1 ? "-" : "--") + name;
      if (spelling == wanted) return &option;
      if (wanted.size() > 2 && spelling.starts_with(wanted)) found.emplace(&option, spelling);
    }
  }
  if (found.empty()) return absl::InvalidArgumentError("unknown option " + Quote(typed));
  const auto is_second = [](const auto& entry) { return !entry.first->preferred; };
  if (!std::all_of(found.begin(), found.end(), is_second)) std::erase_if(found, is_second);
  if (found.size() > 1) {
    return absl::InvalidArgumentError(
        absl::StrCat(typed, " could be ", found.begin()->second, " or ", found.rbegin()->second));
  }
  typed = found.begin()->second;
  return found.begin()->first;
}

// Reads the option at words[at], and leaves `at` on the last word that it used.
absl::Status ReadOption(const std::vector<std::string>& words, std::size_t& at,
                        const std::vector<Option>& options, bool program_follows, Arguments& into) {
  const std::string& word = words[at];
  const std::size_t end = word[1] == '-' ? std::min(word.find('='), word.size()) : 2;
  Value value{.text = "true", .source = word.substr(0, end)};
  const absl::StatusOr<const Option*> found = FindOption(options, value.source);
  if (!found.ok()) return found.status();
  const Option& option = **found;
  const std::size_t left = words.size() - at - 1;
  if (end < word.size()) {
    value.text = word.substr(word[end] == '=' ? end + 1 : end);
  } else if (!option.is_switch() && !option.value.starts_with("[=")) {
    // An unset shell variable leaves an option without its value.
    if (left == 0 || (words[at + 1].starts_with("--") && !option.any_value)) {
      return absl::InvalidArgumentError(value.source + " needs a value");
    }
    value.text = words[++at];
  } else if (option.value == "[BOOL]" && left > (program_follows ? 1 : 0) &&
             Value{words[at + 1]}.AsSwitch().ok()) {
    value.text = words[++at];
  }
  const absl::StatusOr<Value> read = option.is_switch() ? value.AsSwitch() : value;
  if (read.ok()) into.Set(option.name, *read);
  return read.status();
}

}  // namespace

absl::Status Value::Error(const std::string& problem) const {
  return absl::InvalidArgumentError(source + ": " + Quote(text) + " " + problem);
}

absl::StatusOr<std::int64_t> Value::Integer(std::int64_t min, std::int64_t max) const {
  std::int64_t number = 0;
  if (absl::SimpleAtoi(text, &number) && number >= min && number <= max) return number;
  return Error(absl::StrCat("is not a whole number from ", min, " to ", max));
}

absl::StatusOr<Value> Value::AsSwitch() const {
  if (bool on = false; absl::SimpleAtob(absl::StripAsciiWhitespace(text), &on)) {
    return Value{on ? "true" : "false", source, origin};
  }
  return absl::InvalidArgumentError(source + " takes no value other than =true or =false");
}

const Value* Arguments::Get(std::string_view name) const {
  const auto found = values.find(name);
  return found == values.end() ? nullptr : &found->second;
}

std::optional<std::string> Arguments::Find(std::string_view name) const {
  const Value* value = Get(name);
  return value == nullptr ? std::nullopt : std::optional(value->text);
}

absl::StatusOr<std::optional<Duration>> Arguments::FindDuration(std::string_view name) const {
  const Value* value = Get(name);
  if (value == nullptr) return std::nullopt;
  const absl::StatusOr<Duration> duration = ParseDuration(value->text);
  if (!duration.ok()) return WithContext(duration.status(), value->source);
  return *duration;
}

absl::StatusOr<std::optional<std::int64_t>> Arguments::FindInteger(std::string_view name,
                                                                   std::int64_t min,
                                                                   std::int64_t max) const {
  if (Get(name) == nullptr) return std::nullopt;
  return Get(name)->Integer(min, max);
}

void Arguments::Offer(const std::string& name, Value value) {
  if (Get(name) == nullptr || value.origin < Get(name)->origin) Set(name, std::move(value));
}

absl::StatusOr<Arguments> ParseArguments(const std::vector<std::string>& words,
                                         const std::vector<Option>& options, bool program_follows) {
  Arguments arguments;
  std::size_t at = 0;
  for (; at < words.size() && words[at] != "--"; ++at) {
    const std::string& word = words[at];
    if (word == "--help" || word == "-h") return Arguments{.values = {{"help", {"true"}}}};
    if (word.size() > 1 && word[0] == '-' && !absl::ascii_isdigit(word[1])) {
      const absl::Status read = ReadOption(words, at, options, program_follows, arguments);
      if (!read.ok()) return read;
    } else if (program_follows) {
      break;
    } else {
      arguments.positionals.push_back(word);
    }
  }
  if (at < words.size() && words[at] == "--") ++at;
  arguments.program.assign(words.begin() + static_cast<std::ptrdiff_t>(at), words.end());
  return arguments;
}

}  // namespace muster::core
