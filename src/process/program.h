// A program to start: finding its file, and saying why it cannot be started.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/container.h"

namespace muster::process {

// Linux's limit on one argument, and on one NAME=VALUE, without the terminating NUL.
inline constexpr std::size_t kMaxExecString = (128 << 10) - 1;

struct Program {
  std::vector<std::string> argv{};
  Environment env{};
  std::string working_dir{};
  std::array<int, 3> streams{-1, -1, -1};  // Each above 2, or -1 to inherit.
};

// What execve takes, made before a fork. `program` must outlive it.
class ExecArguments {
 public:
  explicit ExecArguments(const Program& program);
  ExecArguments(const ExecArguments&) = delete;
  ExecArguments& operator=(const ExecArguments&) = delete;

  char* const* argv() const { return argv_.data(); }
  char* const* env() const { return env_.data(); }

 private:
  std::vector<std::string> variables_;
  std::vector<char*> argv_, env_;
};

// The file that `program` names, as seen from its working folder. NotFound or PermissionDenied.
absl::StatusOr<std::string> FindProgram(const Program& program);

// For the errno of a failed fork or exec.
absl::Status ExplainStartError(int error, const Program& program);

}  // namespace muster::process
