// Starts a program if this process is killed.
#pragma once

#include <sys/types.h>

#include "absl/status/status.h"
#include "process/program.h"

namespace muster::process {

// A forked child waits, and becomes the program once its parent is gone.
class OnDeath {
 public:
  OnDeath() = default;
  OnDeath(const OnDeath&) = delete;
  OnDeath& operator=(const OnDeath&) = delete;
  ~OnDeath();  // The program is not started after this.

  // The program's standard streams are /dev/null.
  absl::Status Arm(const Program& program);

 private:
  pid_t child_ = 0;
};

}  // namespace muster::process
