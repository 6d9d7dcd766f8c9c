// Gathers the evidence on one worker: from /proc, and from what it says on its socket.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "launch/watch/hang_detector.h"
#include "launch/watch/process_tree.h"
#include "launch/watch/torchelastic.h"
#include "launch/watch/worker_socket.h"

namespace muster::launch {

class WorkerWatch {
 public:
  // `timers` must outlive it. `on_other_line` gets the lines that are no evidence.
  WorkerWatch(const FileTimers& timers, WorkerSocket::OnLine on_other_line);

  absl::Status Listen(const std::string& path);
  WorkerSocket& socket() { return socket_; }

  Observation Observe(pid_t guard, TimePoint now);
  void SignalIfLate(TimePoint now) const;

  // This interrupts what the worker is doing, so it is only for one that is about to be stopped.
  // Returns whether a stack is to come.
  bool AskForStack(pid_t guard);
  std::string ReadStack() const;

 private:
  // What the probe in one Python process said last.
  struct Probe {
    TimePoint heard_at{};
    std::int64_t steps = 0;
    std::string state{}, waits_in{};
  };

  void OnLine(WorkerSocket::Sender sender, const std::string& line);
  bool IsActive(const std::vector<ProcessSample>& tree, TimePoint now);

  const FileTimers& timers_;
  const WorkerSocket::OnLine on_other_line_;
  WorkerSocket socket_;
  std::string stack_path_;

  std::map<pid_t, Probe> probes_;
  Observation said_;  // By the worker's own lines.
  std::vector<ProcessSample> tree_;
  std::vector<std::int64_t> counters_;
  Duration cpu_{};
  TimePoint cpu_read_at_{};
};

}  // namespace muster::launch
