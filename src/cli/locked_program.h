// Runs a program for no longer than a lock is certainly held.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/hold.h"

namespace muster::cli {

struct LockedProgram {
  std::string lock_name{};
  std::vector<std::string> argv{};
  std::optional<Duration> max_pause{};  // How long the lock may be in doubt.
};

// Passes this process's signals on to the program meanwhile, and returns its exit code. It fails
// if the lock is lost or in doubt for too long. Either way the program's whole group has ended.
absl::StatusOr<int> RunLockedProgram(const Hold& hold, const LockedProgram& program);

}  // namespace muster::cli
