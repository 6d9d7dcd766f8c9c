// Looks at processes that a test's workers have started.
#pragma once

#include <string>

#include "support/eventually.h"
#include "support/temp_dir.h"

namespace muster::test {

// A zombie counts as dead: whether it is reaped is up to the machine's first process.
inline bool IsAlive(int pid) {
  const std::string stat = ReadFile("/proc/" + std::to_string(pid) + "/stat");
  return !stat.empty() && stat.find(") Z ") == std::string::npos;
}

// Waits for `echo $pid > path`. Throws if it does not come.
inline int AwaitPid(const std::string& path) {
  return std::stoi(Eventually([&] { return ReadFile(path).ends_with('\n'); }) ? ReadFile(path)
                                                                              : "");
}

}  // namespace muster::test
