#pragma once

#include <sys/types.h>

#include <chrono>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/descriptor.h"
#include "support/eventually.h"

namespace muster::test {

struct ProcessOptions {
  // Added to the test's own environment, from which MUSTER_MASTER and etcd's variables are removed.
  std::map<std::string, std::string> env{};
  std::string input{};  // All of stdin.
};

// A child process. It and its process group are killed on destruction, and also when the test
// process dies, even of SIGKILL. Like all test support, it throws when it cannot do its job.
class Process {
 public:
  explicit Process(const std::vector<std::string>& argv, const ProcessOptions& options = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  // What it has written so far.
  std::string out() const;
  std::string err() const;
  [[nodiscard]] bool WaitForOut(std::string_view text,
                                std::chrono::milliseconds timeout = kPatience) const;
  [[nodiscard]] bool WaitForErr(std::string_view text,
                                std::chrono::milliseconds timeout = kPatience) const;

  // The exit code, 128 + N if signal N ended it, or nothing if it still runs after `timeout`.
  std::optional<int> Wait(std::chrono::milliseconds timeout = kPatience);
  bool Running() { return !Wait(std::chrono::milliseconds{0}); }
  // Signals the process alone. Does nothing once it has been waited for.
  void Signal(int signal);

 private:
  void KillGroup();

  Descriptor out_, err_, lifeline_;
  pid_t guard_ = 0, pid_ = 0;
  std::optional<int> exit_code_;
};

struct RunResult {
  int exit_code = 0;
  std::string out{}, err{};
};
std::ostream& operator<<(std::ostream& stream, const RunResult& result);

// Runs a program to its end, and throws if that takes longer than `timeout`. In a test's body
// write test::Run, because GoogleTest has a member of the same name.
RunResult Run(const std::vector<std::string>& argv, const ProcessOptions& options = {},
              std::chrono::milliseconds timeout = 2 * kPatience);

// Returns the output of a run that succeeded, and throws otherwise.
std::string OutputOf(const RunResult& result);

}  // namespace muster::test
