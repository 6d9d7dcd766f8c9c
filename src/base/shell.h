// Commands as text that can be pasted into a shell.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace muster::core {

// One word on one line, quoted if need be. A word that a terminal could not show is written as
// $'...', which bash, zsh and ksh read. A shell without that syntax gets a wrong word, but runs
// nothing of it.
std::string ShellWord(std::string_view word);

// The words, with spaces between them.
std::string ShellWords(const std::vector<std::string>& words);

}  // namespace muster::core
