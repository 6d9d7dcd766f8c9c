#include "launch/supervisor_driver.h"

#include <utility>

#include "base/log.h"
#include "launch/report.h"

namespace muster::launch {
namespace {

using process::Request;
using Clock = std::chrono::steady_clock;

LogLevel LevelOf(const LaunchEvent& event) {
  switch (event.kind) {
    case LaunchEvent::Kind::kJoined:
    case LaunchEvent::Kind::kResumed:
      return LogLevel::kInfo;
    case LaunchEvent::Kind::kPaused:
    case LaunchEvent::Kind::kJobEndedWithoutNode:
      return LogLevel::kWarning;
    case LaunchEvent::Kind::kRestart:
      return event.exit.ok() ? LogLevel::kInfo : LogLevel::kWarning;
    default:
      return LogLevel::kDebug;
  }
}

}  // namespace

void Inbox::Post(core::Task task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  wakeup_.Send();
}

std::vector<core::Task> Inbox::TakeAll() {
  const std::lock_guard lock(mutex_);
  return std::exchange(tasks_, {});
}

SupervisorDriver::SupervisorDriver(const LaunchOptions& options, Master& master, Joiner& joiner,
                                   NodeOutput& output, const core::Wakeup& wakeup)
    : options_(options), master_(master), joiner_(joiner), output_(output), inbox_(wakeup) {}

SupervisorDriver::~SupervisorDriver() { call_.request_stop(); }

absl::StatusOr<LaunchResult> SupervisorDriver::Run() {
  if (absl::Status started = store_thread_.Start(); !started.ok()) return started;
  // Renewals pass through this loop, so if it is ever stuck the guards pause the workers.
  renewals_ = master_.SubscribeToLeaseDeadline([this](TimePoint deadline) {
    const TimePoint until = process::PauseTime(deadline, options_.node.heartbeat_ttl);
    inbox_.Post([this, until, for_guards = clock_.Convert(until)] {
      guard_deadline_ = for_guards;
      events_.emplace_back(event::LeaseRenewed{until});
    });
  });
  events_.emplace_back(event::Start{});
  StepAll();
  while (!result_) Turn();
  return *std::move(result_);
}

void SupervisorDriver::Shutdown(int signal) {
  inbox_.Post([this, signal] {
    stop_signal_ = signal;
    events_.emplace_back(event::Shutdown{signal == SIGKILL});
  });
}

void SupervisorDriver::Signal(int signal) {
  inbox_.Post([this, signal] {
    if (workers_) workers_->Send(Request::Kind::kSignalWorker, signal);
  });
}

void SupervisorDriver::Turn() {
  core::PollSet set;
  inbox_.wakeup().AddTo(set);
  if (workers_) workers_->AddTo(set);
  std::move(set).Wait(workers_ && workers_->starting() ? TimePoint() : timer_);
  if (output_.reader_gone() && !std::exchange(reader_gone_, true)) {
    events_.emplace_back(event::Shutdown{});
  }
  StepAll();
  for (core::Task& task : inbox_.TakeAll()) {
    std::move(task)();
    StepAll();
  }
  if (Clock::now() >= timer_) events_.emplace_back(event::Timer{});
  StepAll();
  if (workers_ && !result_) workers_->Proceed();
  StepAll();
}

void SupervisorDriver::StepAll() {
  for (; !events_.empty(); events_.pop_front()) {
    if (std::holds_alternative<event::WorkersGone>(events_.front())) workers_.reset();
    for (const Supervisor::Action& action : supervisor_.Step(events_.front(), Clock::now())) {
      std::visit([this](const auto& asked) { Do(asked); }, action);
    }
  }
}

core::Task SupervisorDriver::Telling(Supervisor::Event event) {
  return [this, event = std::move(event)]() mutable { events_.push_back(std::move(event)); };
}

void SupervisorDriver::CallStore(StoreCall call) {
  std::exchange(call_, {}).request_stop();
  store_thread_.Post([this, stop = call_.get_token(), call = std::move(call)]() mutable {
    inbox_.Post([stop, then = std::move(call)(stop)]() mutable {
      if (then && !stop.stop_requested()) std::move(then)();
    });
  });
}

void SupervisorDriver::Do(const action::Join& /*join*/) {
  round_end_ = {};
  CallStore([this](const std::stop_token& stop) -> core::Task {
    absl::StatusOr<Roster> roster =
        joiner_.Join(master_, stop, [this] { inbox_.Post(Telling(event::Spare{})); });
    if (!roster.ok()) return Telling(event::JoinFailed{roster.status()});
    if (options_.begin_generation && MasterHasWorkersPort(options_)) {
      const absl::StatusOr<bool> ours = options_.begin_generation(
          roster->round.generation, {.timeout = options_.join_timeout, .stop = stop});
      if (!ours.ok()) return Telling(event::JoinFailed{ours.status()});
      roster->agent_store = *ours;
    }
    return [this, roster = *std::move(roster)]() mutable { OnJoined(std::move(roster)); };
  });
}

void SupervisorDriver::OnJoined(Roster roster) {
  roster_ = std::move(roster);
  const Round& round = roster_.round;
  events_.emplace_back(event::Joined{round.generation, round.rank, round.size, roster_.first_rank,
                                     roster_.world_size});
  round_end_ = master_.SubscribeToChange(round, [this](absl::StatusOr<Change> change) {
    inbox_.Post(Telling(event::RoundEnded{std::move(change)}));
  });
}

void SupervisorDriver::Do(const action::CheckRound& /*check*/) {
  CallStore([this, round = roster_.round](const std::stop_token& stop) {
    // Reading a key that nobody has set fails once the round is over.
    return Telling(event::RoundChecked{master_.Get(round, "", {.stop = stop}).status()});
  });
}

void SupervisorDriver::Do(const action::ReportFailure& report) {
  CallStore([this, round = roster_.round, failure = report.failure](const std::stop_token& stop) {
    return Telling(event::FailureReported{
        master_.ReportFailure(round, failure, {.timeout = options_.join_timeout, .stop = stop})});
  });
}

void SupervisorDriver::Do(const action::AnnounceShutdown& /*announce*/) {
  CallStore([this, round = roster_.round](const std::stop_token& stop) -> core::Task {
    master_.RequestRestart(round, "it is shutting down", {.timeout = kBriefCall, .stop = stop})
        .IgnoreError();
    return nullptr;
  });
}

void SupervisorDriver::Do(const action::Finish& /*finish*/) {
  CallStore([this, round = roster_.round](const std::stop_token& stop) {
    return Telling(event::RoundEnded{
        master_.Finish(round, {.timeout = options_.finish_timeout, .stop = stop})});
  });
}

void SupervisorDriver::Do(const action::ReadResult& read) {
  CallStore([this, why = read.why](const std::stop_token& stop) {
    return Telling(event::ResultRead{ReadResult(master_, joiner_, why, stop)});
  });
}

void SupervisorDriver::Do(const action::StartWorkers& start) {
  const process::GuardOptions guard{.grace = options_.grace_period,
                                    .deadline = start.until ? guard_deadline_ : process::kNever,
                                    .held_fd = joiner_.id_socket()};
  workers_.emplace(options_, roster_, guard, input_, output_,
                   [this](Supervisor::Event event) { events_.push_back(std::move(event)); });
}

void SupervisorDriver::Do(const action::RunUntil& /*run*/) {
  workers_->Send(Request::Kind::kRunUntil, guard_deadline_.count());
}

void SupervisorDriver::Do(const LaunchEvent& event) {
  core::Log(LevelOf(event), event.message);
  if (options_.on_event) options_.on_event(event);
}

}  // namespace muster::launch
