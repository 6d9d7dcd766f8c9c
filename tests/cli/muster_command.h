#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "support/process.h"

namespace muster::test {

using Words = std::vector<std::string>;

inline Words Concat(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline Words MusterArgv(const Words& words) { return Concat({MUSTER_CLI_PATH}, words); }

inline RunResult Muster(const Words& words, const ProcessOptions& options = {}) {
  return Run(MusterArgv(words), options);
}

// Runs a shell script in which $0 is the command.
inline RunResult Shell(const std::string& script, const ProcessOptions& options = {}) {
  return Run({"bash", "-o", "pipefail", "-c", script, MUSTER_CLI_PATH}, options);
}

MATCHER_P(Prints, out, "") { return arg.exit_code == 0 && arg.out == out; }

MATCHER_P2(Fails, code, message, "") {
  return arg.exit_code == code && arg.out.empty() && arg.err.find(message) != std::string::npos;
}

}  // namespace muster::test
