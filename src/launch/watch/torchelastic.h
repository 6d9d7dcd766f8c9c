// The two files through which a worker talks to torchrun: its error file, and its timers.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "io/poll_set.h"
#include "launch/watch/hang_detector.h"

namespace muster::launch {

// What the worker wrote there, for people. Empty if it wrote nothing.
std::string ReadErrorFile(const std::string& path);

// The server's end of torch.distributed.elastic.timer.FileTimerClient.
class FileTimers {
 public:
  FileTimers() = default;
  FileTimers(const FileTimers&) = delete;
  FileTimers& operator=(const FileTimers&) = delete;
  ~FileTimers();

  absl::Status Listen(const std::string& path);
  void AddTo(core::PollSet& set);

  // The process's earliest.
  std::optional<Deadline> DeadlineOf(pid_t pid) const;
  // Sends the process the signal that it asked for, if its deadline has passed.
  void SignalIfLate(pid_t pid, TimePoint now) const;

 private:
  struct Timer {
    Deadline deadline;
    int signal;
  };

  void Read();
  void Take(const std::string& line);

  std::string path_, pending_;
  core::Fd fifo_;
  std::map<pid_t, std::map<std::string, Timer>> timers_;  // Then by scope.
};

}  // namespace muster::launch
