#include "launch/supervisor_driver.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "launch/report.h"
#include "launch/shell_line.h"

namespace muster::launch {
namespace {

using process::Request;
using Clock = std::chrono::steady_clock;

// The guard's own limit is for a launcher that is stuck. This one must act first, and say why.
constexpr Duration kGuardsDelay{1'000};
// New standbys must not take the CPU from workers that are just starting.
constexpr Duration kStandbysDelay{1'000};

Duration TimeBetweenLooks(const LaunchOptions& options) {
  Duration gap{1'000};
  for (const Duration limit : {options.hang_timeout, options.busy_timeout}) {
    if (limit > Duration()) gap = std::clamp(limit / 40, Duration(100), gap);
  }
  return gap;
}

LogLevel LevelOf(const LaunchEvent& event) {
  switch (event.kind) {
    case LaunchEvent::Kind::kJoined:
    case LaunchEvent::Kind::kResumed:
    case LaunchEvent::Kind::kCause:
    case LaunchEvent::Kind::kHoldsUpJob:
    case LaunchEvent::Kind::kNotice:
      return LogLevel::kInfo;
    case LaunchEvent::Kind::kPaused:
    case LaunchEvent::Kind::kGraceOver:
    case LaunchEvent::Kind::kUnfit:
    case LaunchEvent::Kind::kJobEndedWithoutNode:
      return LogLevel::kWarning;
    case LaunchEvent::Kind::kRestart:
      return event.rank < 0 ? LogLevel::kInfo : LogLevel::kWarning;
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
  activity_ = master_.SubscribeToActivity([this](std::vector<WorkerActivity> activity) {
    inbox_.Post([this, activity = std::move(activity)]() mutable {
      std::erase_if(activity,
                    [&](auto& one) { return one.generation != roster_.round.generation; });
      events_.emplace_back(event::ActivityHeard{std::move(activity)});
    });
  });
  if (!options_.preload.empty()) standbys_ = NewGroup();
  events_.emplace_back(event::Start{});
  StepAll();
  while (!result_) Turn();
  return *std::move(result_);
}

void SupervisorDriver::Shutdown(event::Shutdown shutdown) { inbox_.Post(Telling(shutdown)); }

void SupervisorDriver::Signal(int signal) {
  inbox_.Post([this, signal] {
    if (workers_) workers_->Send(Request::Kind::kSignalWorker, signal);
  });
}

void SupervisorDriver::Turn() {
  core::PollSet set;
  inbox_.wakeup().AddTo(set);
  input_.AddTo(set);
  TimePoint until = std::min({timer_, standbys_at_, workers_ ? observe_at_ : TimePoint::max()});
  for (WorkerGroup* group : {workers_.get(), standbys_.get()}) {
    if (group != nullptr) group->AddTo(set);
    if (group != nullptr && group->starting()) until = {};
  }
  std::move(set).Wait(until);
  if (output_.reader_gone() && !std::exchange(reader_gone_, true)) {
    events_.emplace_back(event::Shutdown{});
  }
  StepAll();
  for (core::Task& task : inbox_.TakeAll()) {
    std::move(task)();
    StepAll();
  }
  if (Clock::now() >= observe_at_) Observe();
  if (Clock::now() >= timer_) events_.emplace_back(event::Timer{});
  StepAll();
  if (workers_ && !result_) workers_->Proceed();
  StepAll();
  if (Clock::now() >= standbys_at_) {
    standbys_at_ = TimePoint::max();
    standbys_ = NewGroup();
  }
  if (standbys_ && !result_) standbys_->Proceed();
}

std::unique_ptr<WorkerGroup> SupervisorDriver::NewGroup() {
  return std::make_unique<WorkerGroup>(
      options_, joiner_.id_socket(), last_environments_, input_, output_,
      [this](Supervisor::Event event) { events_.push_back(std::move(event)); });
}

void SupervisorDriver::Observe() {
  if (workers_) events_.emplace_back(event::WorkersObserved{workers_->Observe()});
  observe_at_ = Clock::now() + TimeBetweenLooks(options_);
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

SupervisorDriver::StoreCall SupervisorDriver::AfterStacks(StoreCall call) {
  if (stacks_.empty()) return call;
  return [this, round = roster_.round, stacks = std::exchange(stacks_, {}),
          call = std::move(call)](const std::stop_token& stop) mutable {
    master_.SaveStacks(round, stacks, {.timeout = kBriefCall, .stop = stop}).IgnoreError();
    return std::move(call)(stop);
  };
}

void SupervisorDriver::Do(const action::CheckNode& /*check*/) {
  CallStore(AfterStacks([this](const std::stop_token& stop) {
    const absl::Status ran = RunShellLine(options_, options_.node_check, "",
                                          {.timeout = options_.join_timeout, .stop = stop});
    return Telling(event::NodeChecked{core::WithMessage(ran, "its check " + core::MessageOf(ran))});
  }));
}

void SupervisorDriver::Do(const action::Join& join) {
  round_end_ = {};
  CallStore(AfterStacks([this, join](const std::stop_token& stop) -> core::Task {
    absl::StatusOr<Roster> roster = joiner_.Join(master_, join.unfit, join.extra, stop,
                                                 [this] { inbox_.Post(Telling(event::Spare{})); });
    if (!roster.ok()) return Telling(event::JoinFailed{roster.status()});
    if (options_.begin_generation && MasterHasWorkersPort(options_)) {
      const absl::StatusOr<bool> ours = options_.begin_generation(
          roster->round.generation, {.timeout = options_.join_timeout, .stop = stop});
      if (!ours.ok()) return Telling(event::JoinFailed{ours.status()});
      roster->agent_store = *ours;
    }
    return [this, roster = *std::move(roster)]() mutable { OnJoined(std::move(roster)); };
  }));
}

void SupervisorDriver::OnJoined(Roster roster) {
  roster_ = std::move(roster);
  const Round& round = roster_.round;
  events_.emplace_back(event::Joined{round.generation, round.rank, round.size, roster_.first_rank,
                                     roster_.world_size, round.cause});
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
  WorkerFailure failure = report.failure;
  for (const auto& [ranks, stack] : stacks_) {
    if (failure.detail.empty() && std::count(ranks.begin(), ranks.end(), failure.rank) > 0)
      failure.detail = stack;
  }
  CallStore([this, round = roster_.round, failure](const std::stop_token& stop) {
    return Telling(event::FailureReported{
        master_.ReportFailure(round, failure, {.timeout = options_.join_timeout, .stop = stop})});
  });
}

void SupervisorDriver::Do(const action::GiveNotice& notice) {
  CallStore([this, round = roster_.round, notice](const std::stop_token& stop) {
    master_.GiveNotice(round, notice.signal, {.timeout = kForever, .stop = stop}).IgnoreError();
    return Telling(event::NoticeGiven{});
  });
}

void SupervisorDriver::Do(const action::RecordPause& pause) {
  CallStore([this, round = roster_.round, pause](const std::stop_token& stop) -> core::Task {
    master_.RecordPause(round, pause.span, {.stop = stop}).IgnoreError();
    return nullptr;
  });
}

void SupervisorDriver::Do(const action::SetActivity& set) {
  std::vector<WorkerActivity> activity;
  for (const auto& [kind, rank, since, detail] : set.activity) {
    const std::chrono::system_clock::time_point wall(since.time_since_epoch() + wall_offset_);
    activity.push_back({.kind = kind, .rank = rank, .detail = detail, .since = wall});
  }
  master_.SetActivity(roster_.round, std::move(activity));
}

void SupervisorDriver::Do(const action::TakeStacks& /*take*/) {
  if (!workers_) return;
  stacks_ = workers_->TakeStacks();
  std::string text;
  for (const StackGroup& group : stacks_) text += (text.empty() ? "" : "\n") + ToString(group);
  if (!text.empty()) output_.WriteReport("stacks", master_.name(), text);
}

void SupervisorDriver::Do(const action::StopWorkers& stop) {
  const Duration grace = std::min(stop.grace, process::kLongestGrace) + kGuardsDelay;
  workers_->Send(Request::Kind::kSetGrace, grace.count());
  workers_->Send(Request::Kind::kStop, stop.signal);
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
  observe_at_ = Clock::now() + TimeBetweenLooks(options_);
  wall_offset_ =
      std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
  workers_ = standbys_ ? std::move(standbys_) : NewGroup();
  workers_->Begin(roster_, start.until ? guard_deadline_ : process::kNever);
  workers_->calls().Begin(master_, options_.node.job, roster_,
                          std::bind_front(&Inbox::Post, &inbox_));
  if (options_.preload.empty()) return;
  last_environments_ = workers_->environments();
  standbys_at_ = Clock::now() + kStandbysDelay;
}

void SupervisorDriver::Do(const action::RunUntil& /*run*/) {
  workers_->Send(Request::Kind::kRunUntil, guard_deadline_.count());
}

void SupervisorDriver::Do(const LaunchEvent& event) {
  core::Log(LevelOf(event), event.message);
  output_.WriteEvent(master_.name(), event);
  if (options_.on_event) options_.on_event(event);
}

}  // namespace muster::launch
