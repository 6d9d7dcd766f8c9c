// A node's workers in one generation: their processes, their pipes and their scratch folder.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "launch/output/node_output.h"
#include "launch/roster.h"
#include "launch/shared_stdin.h"
#include "launch/supervisor.h"
#include "process/guarded_process.h"

namespace muster::launch {

// The program of one worker, with the inherited variables and `own` on top of them.
process::Program WorkerProgram(const LaunchOptions& options, int local_rank, Environment own);

// It has no thread: its owner calls AddTo and Proceed in turn.
class WorkerGroup {
 public:
  using Sink = std::function<void(Supervisor::Event)>;

  // The references must outlive it.
  WorkerGroup(const LaunchOptions& options, const Roster& roster, process::GuardOptions guard,
              SharedStdin& input, NodeOutput& output, Sink tell);
  WorkerGroup(const WorkerGroup&) = delete;
  WorkerGroup& operator=(const WorkerGroup&) = delete;
  ~WorkerGroup();

  void AddTo(core::PollSet& set);
  // Starts one more worker, so that a thousand do not keep renewals from those that run. One that
  // cannot start has failed, with 127 or 126 as in a shell. Tells WorkersGone when that is so.
  void Proceed();
  bool starting() const { return next_ < options_.workers; }

  // To every guard. After kStop or kKill no more workers start.
  void Send(process::Request::Kind kind, std::int64_t value = 0);

 private:
  struct Worker {
    int rank = 0;
    std::unique_ptr<WorkerStream> out{}, err{};
    std::unique_ptr<process::GuardedProcess> process{};
    bool grace_held = false;
  };

  absl::Status StartWorker(int local_rank);
  void OnReport(Worker& worker);
  void Fail(int rank, int code, const absl::Status& why);

  const LaunchOptions& options_;
  const int first_rank_;
  SharedStdin& input_;
  NodeOutput& output_;
  const Sink tell_;
  process::GuardOptions guard_;
  absl::StatusOr<std::vector<Environment>> environments_;
  std::vector<Worker> workers_;
  int next_ = 0;
  bool input_failed_ = false;
};

}  // namespace muster::launch
