// A node's workers in one generation.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "muster/launcher.h"

namespace muster::launch {

class NodeOutput;
class OutputPump;
struct Roster;

inline constexpr int kMaxWorkers = 1'024;

// A Container's spec for one worker, but for its variables and its output.
ContainerSpec WorkerSpec(const LaunchOptions& options, int local_rank);

// Thread-safe.
class Pod {
 public:
  // Starts the workers; one that cannot start counts as failed, with 127 or 126 as in a shell.
  // `on_exit` is called, with no lock held, whenever one has ended.
  Pod(const LaunchOptions& options, const Roster& roster, NodeOutput& output,
      std::function<void()> on_exit);
  ~Pod();

  // Whether a worker has failed, or all have succeeded.
  bool Decided() const;
  std::optional<WorkerFailure> FirstFailure() const;

  // These three do not wait.
  void Signal(int signal);
  void Stop();
  void Kill();
  // OK once nothing is left of any worker.
  absl::Status Wait(const CallOptions& options) const;

 private:
  absl::Status StartWorker(ContainerSpec spec, int local_rank, NodeOutput& output);
  void OnExit(int rank, ExitStatus status, OutputPump& errors);

  const int size_;
  const std::function<void()> on_exit_;
  mutable std::mutex mutex_;
  int succeeded_ = 0;
  std::optional<WorkerFailure> failure_;
  std::vector<std::unique_ptr<OutputPump>> pumps_;
  std::vector<Container> containers_;
};

}  // namespace muster::launch
