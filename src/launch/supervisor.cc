#include "launch/supervisor.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "muster/errors.h"

namespace muster::launch {
namespace {

using core::Later;
using Kind = LaunchEvent::Kind;
using Reason = Change::Reason;

// When workers fail as they start, each gets to say why, and the restarts are no busy loop.
constexpr Duration kShortestLife{100};
// A failure is recorded before the other workers are stopped, or their peers' might come first.
constexpr Duration kReportFirst{2'000};
constexpr Duration kQuickExit{300};      // If workers take longer, peers hear of a shutdown early.
constexpr Duration kStuckLimit{60'000};  // For a process that a driver will not let go.
constexpr Duration kHurriedLimit{2'000};

// The store no longer holds this node's place, so its successor may start at any moment.
bool PlaceIsLost(const absl::StatusOr<Change>& change) {
  return !change.ok() || change->reason == Reason::kLeaseLost ||
         change->reason == Reason::kSuperseded || change->reason == Reason::kStoreReset ||
         change->reason == Reason::kStoreError;
}

// The store has answered, and the round is no longer this node's.
bool SaysRoundIsOver(const absl::Status& status) {
  return IsRoundOver(status) || IsStoreReset(status) || IsLeaseLost(status);
}

absl::Status ResultUnknown(const absl::Status& why) {
  return core::WithContext(why, "this node's workers succeeded, but the job's result is unknown");
}

}  // namespace

std::vector<Supervisor::Action> Supervisor::Step(const Event& event, TimePoint now) {
  if (state_ == State::kDone) return {};
  now_ = now;
  std::visit([this](const auto& happened) { On(happened); }, event);
  // What is due in one state may lead to another, with times of its own.
  State before;
  do {
    before = state_;
    next_timer_ = TimePoint::max();
    KeepTime();
  } while (state_ != before);
  if (std::exchange(timer_, next_timer_) != next_timer_ && state_ != State::kDone) {
    actions_.emplace_back(action::SetTimer{timer_});
  }
  return std::exchange(actions_, {});
}

void Supervisor::On(const event::Start& /*start*/) { Join(); }

void Supervisor::On(const event::Shutdown& shutdown) {
  if (!HasWorkers()) return Exit(core::StoppedError());
  if (!std::exchange(shutting_down_, true)) generation_.announce_at = now_ + kQuickExit;
  if (!shutdown.kill) return StopWorkers(now_);
  KillWorkers();
  generation_.give_up_at = std::min(generation_.give_up_at, now_ + kHurriedLimit);
}

void Supervisor::On(const event::Spare& /*spare*/) {
  if (state_ == State::kJoining) state_ = State::kSpare;
}

void Supervisor::On(const event::Joined& joined) {
  state_ = State::kStarting;
  generation_ = {.number = joined.generation};
  doubt_since_.reset();
  std::string message =
      absl::StrCat("generation ", joined.generation, ": node ", joined.node_rank, " of ",
                   joined.nodes, " starts ranks ", joined.first_rank, " to ",
                   joined.first_rank + options_->workers - 1, " of ", joined.world_size);
  Tell({.kind = Kind::kJoined, .rank = joined.first_rank, .message = std::move(message)});
}

void Supervisor::On(const event::JoinFailed& failed) {
  const bool nodes_missing = absl::IsDeadlineExceeded(failed.why) && !IsUnreachable(failed.why);
  // The timeout alone would hide why the job had to form again.
  if (IsJobEnded(failed.why) || (has_worked_ && nodes_missing)) return ReadResult(failed.why);
  if (state_ != State::kSpare || has_worked_) return Exit(failed.why);
  Exit(core::WithContext(failed.why, "this node was a spare, and ran no workers"));
}

void Supervisor::On(const event::LeaseRenewed& renewed) {
  safe_until_ = renewed.safe_until;
  if (now_ >= safe_until_) return;
  if (HasWorkers() && !options_->run_in_doubt) actions_.emplace_back(action::RunUntil{safe_until_});
  if (state_ != State::kPaused) return doubt_since_.reset();
  // A live lease is not enough: the news that the round has ended may still be on its way.
  if (!std::exchange(generation_.checking, true)) actions_.emplace_back(action::CheckRound{});
}

void Supervisor::On(const event::RoundEnded& ended) {
  const absl::StatusOr<Change>& change = ended.change;
  if (state_ == State::kFinishing && !change.ok()) return Exit(ResultUnknown(change.status()));
  if (!HasWorkers() && state_ != State::kStarting && state_ != State::kFinishing) return;
  generation_.end = change;
  const bool untold = state_ != State::kStopping && state_ != State::kKilling;
  if (untold && change.ok() && change->reason != Reason::kJobEnded) TellRestart(change->message);
  if (!HasWorkers()) return EndGeneration();
  PlaceIsLost(change) ? KillWorkers() : StopWorkers(now_);
}

void Supervisor::On(const event::RoundChecked& checked) {
  generation_.checking = false;
  if (state_ != State::kPaused) return;
  if (SaysRoundIsOver(checked.status)) {
    TellRestart(core::MessageOf(checked.status));
    return KillWorkers();
  }
  if (!checked.status.ok() || now_ >= safe_until_) return;  // The next renewal tries again.
  state_ = State::kRunning;
  doubt_since_.reset();
  actions_.emplace_back(action::ResumeWorkers{});
  Tell({.kind = Kind::kResumed, .message = "this node still has its place, so its workers go on"});
}

void Supervisor::On(const event::FailureReported& reported) {
  generation_.reporting = false;
  if (!SaysRoundIsOver(reported.status)) generation_.report_error = reported.status;
  HasWorkers() ? StopWorkers(now_) : EndGeneration();
}

void Supervisor::On(const event::ResultRead& read) { Exit(read.result); }

void Supervisor::On(const event::WorkerStarted& started) {
  Tell({.kind = Kind::kWorkerStarted,
        .rank = started.rank,
        .pid = started.pid,
        .message = absl::StrCat("rank ", started.rank, " is process ", started.pid)});
}

void Supervisor::On(const event::WorkerEnded& ended) {
  const std::string how = ToString(ended.exit);
  Tell({.kind = Kind::kWorkerEnded,
        .rank = ended.rank,
        .exit = ended.exit,
        .message = absl::StrCat("rank ", ended.rank, " ended with ", how)});
  if (!Working()) return;  // It was told to stop, so how it ended means nothing.
  if (ended.exit.ok()) {
    ++generation_.succeeded;
    return;
  }
  Tell({.kind = Kind::kRestart,
        .rank = ended.rank,
        .exit = ended.exit,
        .message = absl::StrCat("rank ", ended.rank, " failed with ", how)});
  generation_.reporting = true;
  actions_.emplace_back(action::ReportFailure{{.rank = ended.rank,
                                               .exit_code = ended.exit.code,
                                               .signal = ended.exit.signal,
                                               .stderr_tail = ended.stderr_tail}});
  StopWorkers(now_ + kReportFirst);
}

void Supervisor::On(const event::WorkersPaused& /*paused*/) {
  if (state_ != State::kRunning) return;
  state_ = State::kPaused;
  doubt_since_ = now_;
  Tell({.kind = Kind::kPaused,
        .message = "this node's lease could not be refreshed in time, so its workers are paused"});
}

void Supervisor::On(const event::WorkersTooLate& /*late*/) {
  if (!Working()) return;
  TellRestart("this node's lease fell into doubt while its workers were starting");
  KillWorkers();
}

void Supervisor::On(const event::WorkersGone& /*gone*/) {
  if (shutting_down_) return Exit(core::StoppedError());
  if (generation_.reporting) {
    state_ = State::kReporting;
  } else if (Working() && generation_.succeeded == options_->workers) {
    state_ = State::kFinishing;
    doubt_since_.reset();
    actions_.emplace_back(action::Finish{});
  } else {
    EndGeneration();
  }
}

void Supervisor::KeepTime() {
  constexpr const char* kOutage = "the store has been out of reach for longer than --outage-limit";
  Generation& present = generation_;
  if (HasWorkers() && present.announce_at && Due(*present.announce_at)) {
    // The peers hear of it now, but nobody gets this node's rank while its workers still run.
    present.announce_at.reset();
    if (!present.end && !present.reporting) actions_.emplace_back(action::AnnounceShutdown{});
  }
  switch (state_) {
    case State::kStarting:
      if (now_ < safe_until_ || options_->run_in_doubt) {
        StartWorkers();
      } else if (InDoubtFor(
                     std::max<Duration>(options_->outage_limit, options_->node.heartbeat_ttl))) {
        TellRestart(kOutage);
        Join();
      }
      return;
    case State::kRunning:
    case State::kPaused:
      // Unless they are to run in doubt, it is their guards that notice it.
      if ((options_->run_in_doubt || doubt_since_) && InDoubtFor(options_->outage_limit)) {
        TellRestart(kOutage);
        StopWorkers(now_);
      }
      return;
    case State::kStopping:
      if (present.stop_at && Due(*present.stop_at)) {
        present.stop_at.reset();
        present.give_up_at = Later(now_, options_->grace_period);
        actions_.emplace_back(action::StopWorkers{});
      }
      if (Due(present.give_up_at)) KillWorkers();
      return;
    case State::kKilling:
      if (!Due(present.give_up_at)) return;
      return Exit(absl::InternalError(
          "this node leaves the job: a worker is still there in spite of SIGKILL"));
    case State::kFinishing:
      if (!InDoubtFor(std::max(options_->outage_limit, options_->join_timeout))) return;
      return Exit(ResultUnknown(core::MarkUnreachable(
          absl::DeadlineExceededError("the store " + options_->store_url + " is out of reach"))));
    default:
      return;  // The call that it waits for has a deadline of its own.
  }
}

bool Supervisor::Due(TimePoint at) {
  if (now_ < at) next_timer_ = std::min(next_timer_, at);
  return now_ >= at;
}

bool Supervisor::InDoubtFor(Duration limit) {
  if (!doubt_since_ && Due(safe_until_)) doubt_since_ = now_;
  return doubt_since_ && Due(Later(*doubt_since_, limit));
}

void Supervisor::Join() {
  state_ = State::kJoining;
  actions_.emplace_back(action::Join{});
}

void Supervisor::StartWorkers() {
  state_ = State::kRunning;
  has_worked_ = true;
  generation_.start_at = now_;
  actions_.emplace_back(
      action::StartWorkers{options_->run_in_doubt ? std::nullopt : std::optional(safe_until_)});
}

void Supervisor::StopWorkers(TimePoint at) {
  // To act on TERM, paused workers would have to run, perhaps beside their successors.
  if (state_ == State::kPaused) return KillWorkers();
  at = std::max(at, generation_.start_at + kShortestLife);
  if (state_ == State::kRunning) {
    state_ = State::kStopping;
    generation_.stop_at = at;
  } else if (generation_.stop_at) {
    generation_.stop_at = std::min(*generation_.stop_at, at);
  }
}

void Supervisor::KillWorkers() {
  if (std::exchange(state_, State::kKilling) == State::kKilling) return;
  generation_.give_up_at = now_ + kStuckLimit;
  actions_.emplace_back(action::KillWorkers{});
}

void Supervisor::EndGeneration() {
  if (!generation_.report_error.ok()) return Exit(generation_.report_error);
  if (!generation_.end) return Join();
  const absl::StatusOr<Change>& change = *generation_.end;
  if (!change.ok()) return Exit(change.status());
  if (change->reason != Reason::kJobEnded) return Join();  // It fails for a node that may not.
  if (change->job_state == JobState::kCompleted) return Exit(LaunchResult{});
  ReadResult(absl::AbortedError(change->message));
}

void Supervisor::ReadResult(absl::Status why) {
  state_ = State::kReadingResult;
  actions_.emplace_back(action::ReadResult{std::move(why)});
}

void Supervisor::Exit(absl::StatusOr<LaunchResult> result) {
  state_ = State::kDone;
  if (result.ok()) {
    Tell({.kind = has_worked_ ? Kind::kJobEnded : Kind::kJobEndedWithoutNode,
          .exit = {.code = result->exit_code},
          .message = !has_worked_ ? "the job has ended without this node, which ran no workers"
                     : result->exit_code == 0 ? "the job has completed"
                                              : "the job has failed"});
  }
  actions_.emplace_back(action::Exit{std::move(result)});
}

void Supervisor::Tell(LaunchEvent event) {
  event.generation = generation_.number;
  actions_.emplace_back(std::move(event));
}

}  // namespace muster::launch
