// Looks at processes that a test's workers have started.
#pragma once

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <csignal>
#include <stdexcept>
#include <string>

#include "support/eventually.h"
#include "support/temp_dir.h"

namespace muster::test {

// 'T' if it is suspended, and 'Z' if it has ended, whether or not it has been reaped.
inline char StateOf(int pid) {
  const std::string stat = ReadFile("/proc/" + std::to_string(pid) + "/stat");
  return stat.empty() ? 'Z' : stat[stat.rfind(')') + 2];
}

inline bool IsAlive(int pid) { return StateOf(pid) != 'Z'; }

// Makes a process outlast SIGKILL for its parent, as one that is stuck in a driver does: a traced
// process cannot be reaped until its tracer has seen it die.
class Unreapable {
 public:
  explicit Unreapable(int pid) : pid_(pid) {
    if (ptrace(PTRACE_SEIZE, pid, nullptr, nullptr) != 0) throw std::runtime_error("cannot trace");
  }
  ~Unreapable() {
    kill(pid_, SIGKILL);
    for (int status = 0; waitpid(pid_, &status, 0) == pid_ && WIFSTOPPED(status);) {
    }
  }

 private:
  int pid_;
};

// Waits for `echo $pid > path`. Throws if it does not come.
inline int AwaitPid(const std::string& path) {
  return std::stoi(Eventually([&] { return ReadFile(path).ends_with('\n'); }) ? ReadFile(path)
                                                                              : "");
}

}  // namespace muster::test
