// Decides when a node's workers start, pause, stop and start again. It is a plain value, with no
// thread, clock, store or system call: SupervisorDriver carries out its actions and brings back
// what comes of them as events. docs/architecture.md has the diagram.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "base/task.h"
#include "muster/launcher.h"

namespace muster::launch {

using core::TimePoint;

namespace event {

// From the caller of Run.
struct Start {};
struct Shutdown {
  bool kill = false;
};
struct Timer {};

// From the store.
struct Spare {};
struct Joined {
  std::int64_t generation = 0;
  int node_rank = 0, nodes = 0;
  int first_rank = 0, world_size = 0;  // Of workers.
};
struct JoinFailed {
  absl::Status why;
};
struct LeaseRenewed {
  TimePoint safe_until;
};
struct RoundEnded {  // Also the answer to Finish.
  absl::StatusOr<Change> change;
};
struct RoundChecked {
  absl::Status status;
};
struct FailureReported {
  absl::Status status;
};
struct ResultRead {
  absl::StatusOr<LaunchResult> result;
};

// From the workers.
struct WorkerStarted {
  int rank = 0, pid = 0;
};
struct WorkerEnded {
  int rank = 0;
  ExitStatus exit{};
  std::string stderr_tail{};
};
struct WorkersPaused {};
struct WorkersTooLate {};  // A guard found the lease in doubt before its worker had started.
struct WorkersGone {};

}  // namespace event

namespace action {

// A call to the store. Each cancels the one before, whose answer then never comes.
struct Join {};         // Joined or JoinFailed, perhaps after Spare.
struct CheckRound {};   // RoundChecked.
struct ReportFailure {  // FailureReported.
  WorkerFailure failure;
};
struct AnnounceShutdown {};  // No answer.
struct Finish {};            // RoundEnded.
struct ReadResult {          // ResultRead.
  absl::Status why;          // The timeout of a join, or else what was said of the job's end.
};

// For the workers. Their guards pause them by themselves at the time last given, if there is one.
struct StartWorkers {
  std::optional<TimePoint> until;
};
struct RunUntil {
  TimePoint until;
};
struct ResumeWorkers {};
struct StopWorkers {};
struct KillWorkers {};

struct SetTimer {  // It replaces the one before.
  TimePoint at;
};
struct Exit {
  absl::StatusOr<LaunchResult> result;
};

}  // namespace action

class Supervisor {
 public:
  enum class State {
    kJoining,
    kSpare,
    kStarting,  // It has a rank, but its workers may not run yet.
    kRunning,
    kPaused,
    kStopping,
    kKilling,
    kReporting,  // The workers are gone, and their failure has yet to reach the store.
    kFinishing,  // The workers have succeeded, and it waits for the other nodes.
    kReadingResult,
    kDone,
  };

  using Event = std::variant<event::Start, event::Shutdown, event::Timer, event::Spare,
                             event::Joined, event::JoinFailed, event::LeaseRenewed,
                             event::RoundEnded, event::RoundChecked, event::FailureReported,
                             event::ResultRead, event::WorkerStarted, event::WorkerEnded,
                             event::WorkersPaused, event::WorkersTooLate, event::WorkersGone>;
  using Action = std::variant<action::Join, action::CheckRound, action::ReportFailure,
                              action::AnnounceShutdown, action::Finish, action::ReadResult,
                              action::StartWorkers, action::RunUntil, action::ResumeWorkers,
                              action::StopWorkers, action::KillWorkers, action::SetTimer,
                              action::Exit, LaunchEvent>;

  // `options` must outlive it.
  explicit Supervisor(const LaunchOptions& options) : options_(&options) {}

  std::vector<Action> Step(const Event& event, TimePoint now);
  State state() const { return state_; }

 private:
  // What is known about the present generation.
  struct Generation {
    std::int64_t number = 0;
    TimePoint start_at{};  // Of the workers.
    int succeeded = 0;
    bool checking = false;        // A CheckRound is under way.
    bool reporting = false;       // A ReportFailure is.
    absl::Status report_error{};  // It could not be recorded.
    std::optional<absl::StatusOr<Change>> end{};
    std::optional<TimePoint> stop_at{};       // When TERM is due, until it has been sent.
    std::optional<TimePoint> announce_at{};   // Likewise for AnnounceShutdown.
    TimePoint give_up_at = TimePoint::max();  // On TERM while stopping, and on KILL while killing.
  };

  void On(const event::Start& start);
  void On(const event::Shutdown& shutdown);
  void On(const event::Timer& /*timer*/) {}
  void On(const event::Spare& spare);
  void On(const event::Joined& joined);
  void On(const event::JoinFailed& failed);
  void On(const event::LeaseRenewed& renewed);
  void On(const event::RoundEnded& ended);
  void On(const event::RoundChecked& checked);
  void On(const event::FailureReported& reported);
  void On(const event::ResultRead& read);
  void On(const event::WorkerStarted& started);
  void On(const event::WorkerEnded& ended);
  void On(const event::WorkersPaused& paused);
  void On(const event::WorkersTooLate& late);
  void On(const event::WorkersGone& gone);

  // Does what is due by the clock, and notes in next_timer_ what is not due yet.
  void KeepTime();
  bool Due(TimePoint at);
  bool InDoubtFor(Duration limit);

  void Join();
  void StartWorkers();
  void StopWorkers(TimePoint at);
  void KillWorkers();
  void EndGeneration();
  void ReadResult(absl::Status why);
  void Exit(absl::StatusOr<LaunchResult> result);
  void Tell(LaunchEvent event);
  void TellRestart(std::string why) {
    Tell({.kind = LaunchEvent::Kind::kRestart, .message = std::move(why)});
  }

  bool Working() const { return state_ == State::kRunning || state_ == State::kPaused; }
  bool HasWorkers() const {
    return Working() || state_ == State::kStopping || state_ == State::kKilling;
  }

  const LaunchOptions* options_;
  State state_ = State::kJoining;
  Generation generation_;
  bool has_worked_ = false;
  bool shutting_down_ = false;
  TimePoint safe_until_{};
  std::optional<TimePoint> doubt_since_;
  TimePoint timer_ = TimePoint::max();

  // Within one Step.
  TimePoint now_{}, next_timer_{};
  std::vector<Action> actions_;
};

}  // namespace muster::launch
