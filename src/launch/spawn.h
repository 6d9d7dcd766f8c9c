// Starts programs with posix_spawn, which is safe beside threads and large address spaces.
#pragma once

#include <sys/types.h>

#include <array>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/shell.h"
#include "muster/container.h"

namespace muster::launch {

// Linux's limit on one argument, and on one NAME=VALUE, without the terminating NUL.
inline constexpr std::size_t kMaxExecString = (128 << 10) - 1;

struct Program {
  std::vector<std::string> argv{};
  Environment env{};
  std::string working_dir{};
  std::array<int, 3> streams{-1, -1, -1};  // Each above 2, or -1 to inherit.
};

// The file that `program` names, as seen from its working folder. NotFound or PermissionDenied.
absl::StatusOr<std::string> FindProgram(const Program& program);

enum class Signals { kDefault, kBlocked };

// `group` is the process group to join, or 0 for a new one.
absl::StatusOr<pid_t> Spawn(const Program& program, pid_t group, Signals signals);

}  // namespace muster::launch
