// One run of a worker under its guard, as the owner sees it. It has no thread: poll fd().
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/fd.h"
#include "base/task.h"
#include "muster/container.h"
#include "process/guard.h"
#include "process/program.h"

namespace muster::process {

inline constexpr Duration kLongestGrace = std::chrono::days(36'500);  // More overflows the clock.

// When to pause work under a lease that may run out at `deadline`. The guard needs time to act on a
// busy machine, and the store's clock may run a little faster.
inline core::TimePoint PauseTime(core::TimePoint deadline, Duration ttl) {
  return deadline - ttl / 6;
}

// Turns the successive deadlines of one lease into a guard's.
class DeadlineClock {
 public:
  BootTime Convert(core::TimePoint deadline);

 private:
  static BootTime TimeAsleep();
  BootTime asleep_ = TimeAsleep();
};

struct GuardOptions {
  bool foreground = false;  // As in ContainerSpec.
  Duration grace{};         // After TERM, and for the helpers of a worker that has succeeded.
  BootTime deadline = kNever;
  std::string scratch_folder{};  // An absolute path, which is removed if this process is killed.
  int held_fd = -1;              // The guard keeps it open.
  // With no controlling terminal, the worker can read one while its keys still signal the owner.
  bool own_session = false;
};

class GuardedProcess {
 public:
  // NotFound or PermissionDenied for the program. DeadlineExceeded if the deadline has passed.
  static absl::StatusOr<std::unique_ptr<GuardedProcess>> Start(const Program& program,
                                                               const GuardOptions& options);
  GuardedProcess(const GuardedProcess&) = delete;
  GuardedProcess& operator=(const GuardedProcess&) = delete;
  ~GuardedProcess();  // The guard kills what is left; this does not wait for that.

  pid_t pid() const { return worker_; }
  pid_t guard_pid() const { return guard_; }
  int fd() const { return socket_.get(); }
  bool at_terminal() const { return static_cast<bool>(terminal_); }

  // Neither blocks. There is one kExited before gone() holds, whatever becomes of the guard.
  void Send(Request::Kind kind, std::int64_t value = 0) const;
  std::optional<Report> Receive();

  // Set once the worker's own process has ended.
  const std::optional<ExitStatus>& exit() const { return exit_; }
  // A helper such as tee was killed before it had dealt with all that the worker wrote to it.
  bool output_cut() const { return output_cut_; }
  // Nothing is left of the worker.
  bool gone() const { return guard_ == 0; }

  // For job control: pauses the worker, gives the terminal back and suspends this process. It
  // returns when this process is continued, with the worker still paused.
  void SuspendOwner() const;

 private:
  GuardedProcess() = default;
  void PassTerminal(pid_t from, pid_t to) const;
  void ReturnTerminal() const;

  core::Fd socket_, terminal_;
  pid_t guard_ = 0, worker_ = 0, group_ = 0;
  std::optional<ExitStatus> exit_;
  bool output_cut_ = false;
};

}  // namespace muster::process
