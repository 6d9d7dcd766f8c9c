// Does a Supervisor's I/O, on one loop: its workers' pipes and guards, its timer, and the answers
// of the store.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <vector>

#include "base/worker.h"
#include "io/poll_set.h"
#include "launch/joiner.h"
#include "launch/output/node_output.h"
#include "launch/shared_stdin.h"
#include "launch/supervisor.h"
#include "launch/worker_group.h"

namespace muster::launch {

// Hands work to the driver's loop from other threads. Thread-safe.
class Inbox {
 public:
  explicit Inbox(const core::Wakeup& wakeup) : wakeup_(wakeup) {}

  const core::Wakeup& wakeup() const { return wakeup_; }
  void Post(core::Task task);
  std::vector<core::Task> TakeAll();

 private:
  const core::Wakeup& wakeup_;
  std::mutex mutex_;
  std::vector<core::Task> tasks_;
};

// But for Shutdown and Signal, all runs on the thread that calls Run.
class SupervisorDriver {
 public:
  // The references must outlive it.
  SupervisorDriver(const LaunchOptions& options, Master& master, Joiner& joiner, NodeOutput& output,
                   const core::Wakeup& wakeup);
  ~SupervisorDriver();

  absl::StatusOr<LaunchResult> Run();

  // From any thread.
  void Shutdown(event::Shutdown shutdown);
  void Signal(int signal);

 private:
  // Runs on the store's thread, and returns what the loop is to do with the answer.
  using StoreCall = absl::AnyInvocable<core::Task(const std::stop_token&) &&>;

  void Turn();
  void StepAll();
  void CallStore(StoreCall call);
  core::Task Telling(Supervisor::Event event);
  void OnJoined(Roster roster);
  void Observe();
  std::unique_ptr<WorkerGroup> NewGroup();
  // The call first saves the stacks that were taken, if there are any.
  StoreCall AfterStacks(StoreCall call);

  void Do(const action::Join& join);
  void Do(const action::CheckRound& check);
  void Do(const action::ReportFailure& report);
  void Do(const action::GiveNotice& notice);
  void Do(const action::RecordPause& pause);
  void Do(const action::SetActivity& set);
  void Do(const action::CheckNode& check);
  void Do(const action::TakeStacks& take);
  void Do(const action::Finish& finish);
  void Do(const action::ReadResult& read);
  void Do(const action::StartWorkers& start);
  void Do(const action::RunUntil& run);
  void Do(const action::ResumeWorkers& /*resume*/) {
    workers_->Send(process::Request::Kind::kResume);
  }
  void Do(const action::StopWorkers& stop);
  void Do(const action::KillWorkers& /*kill*/) { workers_->Send(process::Request::Kind::kKill); }
  void Do(const action::SetTimer& timer) { timer_ = timer.at; }
  void Do(const action::Exit& exit) { result_ = exit.result; }
  void Do(const LaunchEvent& event);

  const LaunchOptions& options_;
  Master& master_;
  Joiner& joiner_;
  NodeOutput& output_;
  Inbox inbox_;

  Supervisor supervisor_{options_};
  std::deque<Supervisor::Event> events_;
  TimePoint timer_ = TimePoint::max();
  std::optional<absl::StatusOr<LaunchResult>> result_;

  Roster roster_;
  process::DeadlineClock clock_;
  process::BootTime guard_deadline_{};
  SharedStdin input_;
  std::unique_ptr<WorkerGroup> workers_, standbys_;
  std::vector<Environment> last_environments_;
  TimePoint standbys_at_ = TimePoint::max();
  TimePoint observe_at_ = TimePoint::max();
  std::vector<StackGroup> stacks_;
  std::chrono::system_clock::duration wall_offset_{};  // From the steady clock, for a generation.
  bool reader_gone_ = false;

  std::stop_source call_;  // Of the latest call to the store.
  Subscription renewals_, activity_, round_end_;
  // Master's calls block, and unpacking a roster is slow. Last, so that it is joined first.
  core::Worker store_thread_{"muster-store"};
};

}  // namespace muster::launch
