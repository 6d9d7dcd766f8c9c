#include "base/shell.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/terminal.h"
#include "base/text.h"

namespace muster::core {

std::string ShellWord(std::string_view word) {
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("_-+=.,:/@%").find(c) != std::string::npos;
  };
  // zsh expands a leading '='.
  if (!word.empty() && word[0] != '=' && std::all_of(word.begin(), word.end(), plain)) {
    return std::string(word);
  }
  if (word.find_first_of("\t\n") == std::string_view::npos && Harmless(word) == word) {
    return absl::StrCat("'", absl::StrReplaceAll(ToAbsl(word), {{"'", R"('\'')"}}), "'");
  }
  // Not \', which would end the quotes in a shell that does not know $'...'.
  return absl::StrCat("$'", absl::StrReplaceAll(absl::CEscape(ToAbsl(word)), {{"\\'", "\\047"}}),
                      "'");
}

std::string ShellWords(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + ShellWord(word);
  return line;
}

}  // namespace muster::core
