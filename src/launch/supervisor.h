// Decides when a node's workers start, pause, stop and start again. It is a plain value, with no
// thread, clock, store or system call: SupervisorDriver carries out its actions and brings back
// what comes of them as events. docs/architecture.md has the diagram.
#pragma once

#include <csignal>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "base/task.h"
#include "launch/watch/hang_detector.h"
#include "muster/launcher.h"

namespace muster::launch {

namespace event {

// From the caller of Run.
struct Start {};
struct Shutdown {
  bool kill = false;
  int notice = 0;  // The signal of Launcher::Stop.
};
struct Timer {};

// From the store.
struct Spare {};
struct Joined {
  std::int64_t generation = 0;
  int node_rank = 0, nodes = 0;
  int first_rank = 0, world_size = 0;  // Of workers.
  std::optional<RestartCause> cause{};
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
struct NoticeGiven {};
struct ActivityHeard {
  std::vector<WorkerActivity> activity;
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
  std::string error_file{};
};
struct WorkersObserved {
  std::vector<Observation> observations;
};
struct WorkersPaused {};
struct WorkersTooLate {};  // A guard found the lease in doubt before its worker had started.
struct WorkersGone {};
struct NodeChecked {
  absl::Status status;
};

}  // namespace event

namespace action {

// A call to the store. Each cancels the one before, whose answer then never comes.
struct Join {  // Joined or JoinFailed, perhaps after Spare.
  std::string unfit{};
  Duration extra{};  // On top of the timeout, for peers that save and for a back-off.
};
struct CheckRound {};   // RoundChecked.
struct ReportFailure {  // FailureReported.
  WorkerFailure failure;
};
struct GiveNotice {  // NoticeGiven.
  int signal;
};
struct RecordPause {  // No answer.
  Duration span;
};
struct Finish {};    // RoundEnded.
struct ReadResult {  // ResultRead.
  absl::Status why;  // The timeout of a join, or else what was said of the job's end.
};

struct SetActivity {
  std::vector<LocalActivity> activity;
};
struct CheckNode {};  // NodeChecked.

// For the workers. Their guards pause them by themselves at the time last given, if there is one.
struct StartWorkers {
  std::optional<TimePoint> until;
};
struct RunUntil {
  TimePoint until;
};
struct ResumeWorkers {};
struct TakeStacks {};  // They go to the store with the next Join.
struct StopWorkers {   // A second one only changes the grace.
  int signal;
  Duration grace;
};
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
    kChecking,  // The node check runs.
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

  using Event =
      std::variant<event::Start, event::Shutdown, event::Timer, event::Spare, event::Joined,
                   event::JoinFailed, event::LeaseRenewed, event::RoundEnded, event::RoundChecked,
                   event::FailureReported, event::NoticeGiven, event::ActivityHeard,
                   event::ResultRead, event::WorkerStarted, event::WorkersObserved,
                   event::NodeChecked, event::WorkerEnded, event::WorkersPaused,
                   event::WorkersTooLate, event::WorkersGone>;
  using Action =
      std::variant<action::Join, action::CheckRound, action::ReportFailure, action::GiveNotice,
                   action::RecordPause, action::SetActivity, action::CheckNode, action::TakeStacks,
                   action::Finish, action::ReadResult, action::StartWorkers, action::RunUntil,
                   action::ResumeWorkers, action::StopWorkers, action::KillWorkers,
                   action::SetTimer, action::Exit, LaunchEvent>;

  // `options` must outlive it.
  explicit Supervisor(const LaunchOptions& options) : options_(&options) {}

  std::vector<Action> Step(const Event& event, TimePoint now);
  State state() const { return state_; }

 private:
  // What is known about the present generation.
  struct Generation {
    std::int64_t number = 0;
    int nodes = 0;
    TimePoint start_at{};  // Of the workers.
    int succeeded = 0;
    bool checking = false;        // A CheckRound is under way.
    bool reporting = false;       // A ReportFailure is.
    absl::Status report_error{};  // It could not be recorded.
    std::optional<absl::StatusOr<Change>> end{};
    std::optional<TimePoint> stop_at{};       // When TERM is due, until it has been sent.
    TimePoint give_up_at = TimePoint::max();  // On TERM while stopping, and on KILL while killing.
    int signal = SIGTERM;
    std::optional<Duration> notice_grace{};  // In place of the grace period.
    bool giving_notice = false;

    HangDetector hangs{};
    std::vector<LocalActivity> activity{};   // As the job was last told.
    std::optional<WorkerFailure> failure{};  // The best evidence of a fault on this node.
    std::optional<TimePoint> report_at{};    // While that is held back.
    TimePoint failed_at{};
    bool has_stacks = false;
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
  void On(const event::NoticeGiven& given);
  void On(const event::ActivityHeard& heard) { generation_.hangs.Hear(heard.activity, now_); }
  void On(const event::WorkersObserved& observed);
  void On(const event::NodeChecked& checked);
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
  void TakeNotice(int signal, std::optional<Duration> grace);
  void Fail(WorkerFailure failure);
  void Report();
  void TakeStacks();
  void SetActivity(std::vector<LocalActivity> activity);
  void EndGeneration();
  void ReadResult(absl::Status why);
  void Exit(absl::StatusOr<LaunchResult> result);
  void Tell(LaunchEvent event);
  void TellCutShort(const std::string& why);
  void TellRestart(std::string why) {
    Tell({.kind = LaunchEvent::Kind::kRestart, .message = std::move(why)});
  }

  bool Working() const { return state_ == State::kRunning || state_ == State::kPaused; }
  // They have not been told to stop, so how they end means something.
  bool Unprompted() const {
    return Working() || (state_ == State::kStopping && generation_.stop_at);
  }
  bool HasWorkers() const {
    return Working() || state_ == State::kStopping || state_ == State::kKilling;
  }

  const LaunchOptions* options_;
  State state_ = State::kJoining;
  Generation generation_;
  bool has_worked_ = false;
  bool shutting_down_ = false;
  bool needs_check_ = true;
  std::string unfit_;
  int failures_in_a_row_ = 0;
  TimePoint safe_until_{};
  std::optional<TimePoint> doubt_since_;
  TimePoint timer_ = TimePoint::max();

  // Within one Step.
  TimePoint now_{}, next_timer_{};
  std::vector<Action> actions_;
};

}  // namespace muster::launch
