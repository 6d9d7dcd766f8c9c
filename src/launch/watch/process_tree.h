// What /proc says of a worker and all that it has started.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

#include "muster/call.h"

namespace muster::launch {

struct ProcessSample {
  pid_t pid = 0;
  bool stopped = false;
  Duration cpu{};  // These two are of all its threads, and of the children that it has reaped.
  std::int64_t io_bytes = 0;
  std::int64_t wake_ups = 0;  // Of its main thread. The others tick even in a process that hangs.
  std::uint64_t caught_signals = 0;
};

// The descendants of `guard`, parents first. None if /proc does not tell.
std::vector<ProcessSample> SampleTree(pid_t guard);

// Of one thread. 0 if it is gone.
std::int64_t WakeUps(pid_t pid, pid_t thread);
// Whether its main thread is in wait(2).
bool WaitsForChild(pid_t pid);
bool IsPython(pid_t pid);

}  // namespace muster::launch
