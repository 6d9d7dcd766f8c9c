// A node's workers in one generation: their processes, their pipes and the watch on them. The group
// may be made ahead of its generation, with a standby for each worker.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "launch/output/node_output.h"
#include "launch/roster.h"
#include "launch/scratch_folder.h"
#include "launch/shared_stdin.h"
#include "launch/supervisor.h"
#include "launch/watch/worker_watch.h"
#include "launch/worker_calls.h"
#include "process/guarded_process.h"

namespace muster::launch {

// This process's variables, less its secrets, with `own` on top of them.
Environment WithInherited(Environment own);
process::Program WorkerProgram(const LaunchOptions& options, int local_rank, Environment own);

// It has no thread: its owner calls AddTo and Proceed in turn.
class WorkerGroup {
 public:
  using Sink = std::function<void(Supervisor::Event)>;

  // The references must outlive it. Until Begin, Proceed starts standbys, which are given the
  // variables of the `last` generation, if there was one.
  WorkerGroup(const LaunchOptions& options, int held_fd, std::vector<Environment> last,
              SharedStdin& input, NodeOutput& output, Sink tell);
  WorkerGroup(const WorkerGroup&) = delete;
  WorkerGroup& operator=(const WorkerGroup&) = delete;
  ~WorkerGroup();

  // The guards pause the workers at `deadline`.
  void Begin(const Roster& roster, process::BootTime deadline);
  const std::vector<Environment>& environments() const { return environments_; }
  WorkerCalls& calls() { return calls_; }

  void AddTo(core::PollSet& set);
  // Starts one more worker, so that a thousand do not keep renewals from those that run. One that
  // cannot start has failed, with 127 or 126 as in a shell. Tells WorkersGone when that is so.
  void Proceed();
  bool starting() const { return next_ < options_.workers; }

  // To every guard. After kStop or kKill no more workers start.
  void Send(process::Request::Kind kind, std::int64_t value = 0);

  // Of the workers that have not ended.
  std::vector<Observation> Observe();
  // It waits for them, for a fraction of a second at most.
  std::vector<StackGroup> TakeStacks();

 private:
  struct Standby {
    Environment env{};                    // As it was started with.
    std::optional<std::int64_t> asker{};  // Its connection, once it has done its imports.
    std::optional<std::string> orders{};
  };
  struct Worker {
    bool running() const { return out && !process->exit(); }

    std::unique_ptr<WorkerWatch> watch{};
    std::unique_ptr<process::GuardedProcess> process{};
    std::optional<Standby> standby{};  // Until it has been told to run the script.
    core::Fd out_pipe{}, err_pipe{};   // Until it is a worker.
    std::unique_ptr<WorkerStream> out{}, err{};
    bool grace_held = false;
  };

  void StartWorker(int local_rank);
  absl::Status Spawn(int local_rank, bool as_standby);
  absl::Status Wake(int local_rank);
  void Announce(int local_rank);
  void SendOrders(Worker& worker);
  void OnLine(int local_rank, WorkerSocket::Sender sender, const std::string& line);
  void OnReport(int local_rank);
  void Fail(int local_rank, int code, const absl::Status& why);
  void WarnOnce(const std::string& message);
  bool AllGone() const;

  const LaunchOptions& options_;
  SharedStdin& input_;
  NodeOutput& output_;
  const Sink tell_;
  process::GuardOptions guard_;
  ScratchFolder scratch_;
  Environment watch_env_;  // What all workers are told, so that they can be watched.
  FileTimers timers_;
  std::vector<Environment> environments_;
  absl::Status begin_error_;
  std::vector<Worker> workers_;  // By local rank.
  WorkerCalls calls_{[this](int local_rank) { return &workers_[local_rank].watch->socket(); }};
  int first_rank_ = 0, next_ = 0;
  bool restarts_ = false;  // It is not the node's first.
  bool begun_ = false, stopping_ = false, input_failed_ = false, warned_ = false;
};

}  // namespace muster::launch
