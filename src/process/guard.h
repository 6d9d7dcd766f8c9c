// The guard: a small process between a worker and its owner, which acts when the owner cannot.
//
// It is the worker's parent and adopts its orphans, so whatever the worker starts stays its
// descendant, in any process group or session. It pauses them all at a deadline, kills them all if
// the owner dies, and exits when the last is gone.
#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <cstdint>

namespace muster::process {

// A time on CLOCK_BOOTTIME, which goes on while the machine sleeps, as a store's clock does.
using BootTime = std::chrono::nanoseconds;
inline constexpr BootTime kNever = BootTime::max();
BootTime BootNow();

// From the owner to the guard.
struct Request {
  enum class Kind : std::int64_t {
    kRunUntil,  // Moves the deadline to `value`. It resumes nothing.
    kPause,
    kResume,        // Refused, with another kPaused, while the deadline is past.
    kSignalWorker,  // Signal `value`, to the worker's own process.
    kSignalAll,
    kStop,  // Signal `value` or TERM, then KILL after the grace period. What is paused is killed.
    kSetGrace,  // That of kStop, in milliseconds. One that has begun counts anew.
    kKill,
    kHoldGrace,  // While `value` is 1 the helpers may be waiting for the owner to read.
  };
  Kind kind = Kind::kKill;
  std::int64_t value = 0;
};

// From the guard to the owner. The socket closes when nothing is left of the worker.
struct Report {
  enum class Kind : int {
    kStarted,     // As process `value`, in `group`.
    kNotStarted,  // With errno `value`: ETIME if the deadline had passed.
    kPaused,
    kSuspended,  // By somebody else, with signal `value`.
    kExited,     // The worker's own process, with wait status `value`.
    // The worker succeeded, but what it had started outlasted the grace period. `value` is 1 if
    // that included a filter, such as tee, whose input had ended.
    kHelpersKilled,
  };
  Kind kind = Kind::kNotStarted;
  int value = 0;
  pid_t group = 0;
};

// Prepared before the fork, since the guard cannot allocate.
struct GuardPlan {
  const char* file = nullptr;
  char* const* argv = nullptr;
  char* const* env = nullptr;
  const char* working_dir = "";
  std::array<int, 3> streams{-1, -1, -1};
  bool take_terminal = false;
  bool own_session = false;
  std::chrono::nanoseconds grace{};
  BootTime deadline = kNever;
  const char* scratch_folder = "";  // Removed if the owner dies.
  pid_t owner = 0;
  int socket = -1;   // Above 2.
  int held_fd = -1;  // Kept open for as long as anything is left of the worker.
};

// For the child of a fork that was made with signals blocked.
[[noreturn]] void RunGuard(const GuardPlan& plan);

}  // namespace muster::process
