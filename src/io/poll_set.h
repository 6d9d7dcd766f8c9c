// Waiting for descriptors, for code that runs a loop on its caller's thread.
#pragma once

#include <poll.h>

#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/fd.h"
#include "base/task.h"

namespace muster::core {

// Made anew for each wait.
class PollSet {
 public:
  // `on_ready` also runs after an error or a hang-up.
  void Add(int fd, short events, Task on_ready) {
    fds_.push_back({fd, events, 0});
    handlers_.push_back(std::move(on_ready));
  }

  // Waits for a descriptor or for `until`, and runs the handlers of those that are ready, in order.
  void Wait(TimePoint until) &&;

 private:
  std::vector<pollfd> fds_;
  std::vector<Task> handlers_;
};

// Ends a PollSet's wait from another thread.
class Wakeup {
 public:
  static absl::StatusOr<Wakeup> Create();

  void Send() const;
  void AddTo(PollSet& set) const;

 private:
  explicit Wakeup(Fd event) : event_(std::move(event)) {}
  Fd event_;
};

}  // namespace muster::core
