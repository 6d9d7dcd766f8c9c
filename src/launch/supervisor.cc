#include "launch/supervisor.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "launch/watch/peer_errors.h"
#include "muster/errors.h"
#include "rendezvous/protocol/backoff.h"

namespace muster::launch {
namespace {

using core::Later;
using Kind = LaunchEvent::Kind;
using Reason = Change::Reason;

// When workers fail as they start, each gets to say why, and the restarts are no busy loop.
constexpr Duration kShortestLife{100};
// A failure is recorded before the other workers are stopped, or their peers' might come first.
constexpr Duration kReportFirst{2'000};
// A worker that broke because a peer did leaves that peer this long to report first.
constexpr Duration kCauseFirst{3'000};
// No scheduler will kill the workers of a node that only heard of another's notice.
constexpr Duration kPeerNoticeGrace{300'000};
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
  shutting_down_ = true;
  if (shutdown.kill) {
    KillWorkers();
    generation_.give_up_at = std::min(generation_.give_up_at, now_ + kHurriedLimit);
    return;
  }
  generation_.giving_notice = true;
  TakeNotice(shutdown.notice != 0 ? shutdown.notice : SIGTERM,
             shutdown.notice == SIGTERM ? std::optional(options_->preemption_grace) : std::nullopt);
}

void Supervisor::On(const event::NoticeGiven& /*given*/) {
  generation_.giving_notice = false;
  if (shutting_down_ && !HasWorkers()) Exit(core::StoppedError());
}

void Supervisor::On(const event::NodeChecked& checked) {
  needs_check_ = false;
  unfit_ = core::MessageOf(checked.status);
  if (unfit_.empty()) return Join();
  const absl::Status why = core::WithContext(checked.status, "this node takes no rank");
  if (std::max(options_->node.min_peers, options_->node.max_peers) == 1) return Exit(why);
  Tell({.kind = Kind::kUnfit, .message = core::MessageOf(why)});
  Join();
}

void Supervisor::On(const event::Spare& /*spare*/) {
  if (state_ == State::kJoining) state_ = State::kSpare;
}

void Supervisor::On(const event::Joined& joined) {
  state_ = State::kStarting;
  if (const auto& cause = joined.cause) {
    Tell({.kind = Kind::kCause,
          .rank = cause->rank,
          .message = absl::StrCat("the cause of the restart (", core::ToAbsl(ToString(cause->kind)),
                                  "): ", cause->message)});
  }
  generation_ = {.number = joined.generation,
                 .nodes = joined.nodes,
                 .hangs = {options_->hang_timeout, options_->busy_timeout}};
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
  if (state_ < State::kStarting || state_ > State::kFinishing) return;
  generation_.end = change;
  needs_check_ |= change.ok() && change->reason == Reason::kLeaseLost;
  const bool untold =
      state_ != State::kStopping && state_ != State::kKilling && state_ != State::kReporting;
  if (untold && change.ok() && change->reason != Reason::kJobEnded) TellRestart(change->message);
  const bool failed = change.ok() && change->reason == Reason::kWorkerFailed;
  if (generation_.report_at && failed) Report();
  generation_.report_at.reset();
  if (!HasWorkers()) {
    if (!generation_.reporting && !shutting_down_) EndGeneration();
    return;
  }
  if (PlaceIsLost(change) && !untold)
    TellCutShort(change.ok() ? change->message : core::MessageOf(change.status()));
  if (PlaceIsLost(change)) return KillWorkers();
  if (change->signal != 0 && !shutting_down_) {
    const Duration grace = options_->preemption_grace;
    return TakeNotice(change->signal,
                      change->signal != SIGTERM
                          ? std::nullopt
                          : std::optional(grace != kForever ? grace : kPeerNoticeGrace));
  }
  if (failed && Unprompted() && state_ != State::kPaused && !shutting_down_) {
    if (auto suspect = generation_.hangs.Suspect(now_)) Fail(*std::move(suspect));
    TakeStacks();
  }
  StopWorkers(now_);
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
  generation_.hangs.StartAfresh(now_);
  actions_.emplace_back(action::ResumeWorkers{});
  actions_.emplace_back(action::RecordPause{core::Elapsed(doubt_since_.value_or(now_), now_)});
  doubt_since_.reset();
  Tell({.kind = Kind::kResumed, .message = "this node still has its place, so its workers go on"});
}

void Supervisor::On(const event::FailureReported& reported) {
  if (!std::exchange(generation_.reporting, false)) return;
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
  if (!Unprompted() || shutting_down_ || generation_.notice_grace) return;
  if (ended.exit.ok()) {
    ++generation_.succeeded;
    return;
  }
  const std::vector<int>& fatal = options_->fatal_exit_codes;
  const bool is_fatal = std::find(fatal.begin(), fatal.end(), ended.exit.code) != fatal.end();
  Fail({.rank = ended.rank,
        .exit_code = ended.exit.code,
        .signal = ended.exit.signal,
        .stderr_tail = ended.stderr_tail,
        .secondary = IsCausedByPeer(ended.exit, ended.stderr_tail),
        .fatal = is_fatal,
        .detail = ended.error_file});
}

void Supervisor::On(const event::WorkersObserved& observed) {
  if (state_ != State::kRunning && !(state_ == State::kStopping && generation_.report_at)) return;
  generation_.hangs.Observe(observed.observations, now_);
  SetActivity(generation_.hangs.Activity(now_));
  if (auto verdict = generation_.hangs.Verdict(now_)) Fail(*std::move(verdict));
}

void Supervisor::On(const event::WorkersPaused& /*paused*/) {
  if (state_ == State::kStopping) {
    TellCutShort("this node's lease could not be refreshed in time");
    return KillWorkers();
  }
  if (state_ != State::kRunning) return;
  state_ = State::kPaused;
  doubt_since_ = now_;
  SetActivity({});
  Tell({.kind = Kind::kPaused,
        .message = "this node's lease could not be refreshed in time, so its workers are paused"});
}

void Supervisor::On(const event::WorkersTooLate& /*late*/) {
  if (!Working()) return;
  TellRestart("this node's lease fell into doubt while its workers were starting");
  KillWorkers();
}

void Supervisor::On(const event::WorkersGone& /*gone*/) {
  if (shutting_down_ && !generation_.giving_notice) return Exit(core::StoppedError());
  if (generation_.report_at && generation_.nodes == 1) Report();
  if (shutting_down_ || generation_.reporting || generation_.report_at) {
    state_ = State::kReporting;
    generation_.give_up_at = shutting_down_ ? now_ + kHurriedLimit : TimePoint::max();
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
  const Duration grace = present.notice_grace.value_or(options_->grace_period);
  if (present.report_at && Due(*present.report_at)) Report();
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
        present.give_up_at = Later(now_, grace);
        actions_.emplace_back(action::StopWorkers{present.signal, grace});
      }
      if (!Due(present.give_up_at)) return;
      Tell({.kind = Kind::kGraceOver,
            .message =
                absl::StrCat("a worker has not stopped within ", core::FormatDuration(grace),
                             ", and is killed; to allow longer, raise ",
                             present.notice_grace ? "--preemption-grace" : "--grace-period")});
      return KillWorkers();
    case State::kReporting:
      if (Due(present.give_up_at)) Exit(core::StoppedError());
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
  if (needs_check_ && !options_->node_check.empty()) {
    state_ = State::kChecking;
    actions_.emplace_back(action::CheckNode{});
    return;
  }
  state_ = State::kJoining;
  actions_.emplace_back(
      action::Join{unfit_, std::max(rendezvous::BackoffAfter(failures_in_a_row_),
                                    generation_.notice_grace.value_or(Duration()))});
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

// The peers hear of it now, but nobody gets this node's rank while its workers still run.
void Supervisor::TakeNotice(int signal, std::optional<Duration> grace) {
  Generation& present = generation_;
  present.report_at.reset();
  present.reporting = false;
  actions_.emplace_back(action::GiveNotice{signal});
  if (state_ != State::kRunning && state_ != State::kStopping) return StopWorkers(now_);
  if (Unprompted()) present.signal = signal;
  StopWorkers(now_);
  if (!grace) return;
  present.notice_grace = grace;
  present.stop_at = present.stop_at.value_or(now_);
  Tell({.kind = Kind::kNotice,
        .message = "the workers get SIGTERM, and may save their work " +
                   (*grace == kForever ? "until this launcher is killed or gets a second signal"
                                       : "for " + core::FormatDuration(*grace))});
}

void Supervisor::Fail(WorkerFailure failure) {
  Generation& present = generation_;
  const auto weight = [](const WorkerFailure& one) {
    return one.fatal ? 2 : one.secondary ? 0 : 1;
  };
  if (present.failure && weight(failure) <= weight(*present.failure)) return;
  if (!present.end) {
    const bool exited = failure.kind == WorkerFailure::Kind::kExit;
    const ExitStatus exit{failure.exit_code, failure.signal};
    Tell({.kind = Kind::kRestart,
          .rank = failure.rank,
          .exit = exit,
          .message = absl::StrCat("rank ", failure.rank,
                                  exited              ? " failed with " + ToString(exit)
                                  : failure.secondary ? " is overdue"
                                                      : " hangs",
                                  failure.secondary ? ", for lack of a peer" : "")});
  }
  const bool held_back = weight(failure) == 0 && !present.end && state_ != State::kPaused;
  needs_check_ = !failure.fatal && (needs_check_ || !failure.secondary);
  present.failure = std::move(failure);
  present.failed_at = now_;
  if (!held_back) return Report();
  present.report_at = now_ + kCauseFirst;
  StopWorkers(*present.report_at + kReportFirst);
}

void Supervisor::Report() {
  generation_.report_at.reset();
  generation_.reporting = true;
  TakeStacks();
  WorkerFailure failure = *generation_.failure;
  failure.stalled += core::Elapsed(generation_.failed_at, now_);
  actions_.emplace_back(action::ReportFailure{std::move(failure)});
  if (HasWorkers()) StopWorkers(now_ + kReportFirst);
}

void Supervisor::TakeStacks() {
  if (Unprompted() && state_ != State::kPaused && !std::exchange(generation_.has_stacks, true)) {
    actions_.emplace_back(action::TakeStacks{});
  }
}

void Supervisor::SetActivity(std::vector<LocalActivity> activity) {
  using Doing = WorkerActivity::Kind;
  const std::vector<LocalActivity>& before = generation_.activity;
  if (activity == before) return;
  for (const LocalActivity& one : activity) {
    if (one.kind == Doing::kWaiting || one.kind == Doing::kOftenWaiting ||
        std::find(before.begin(), before.end(), one) != before.end()) {
      continue;
    }
    Tell({.kind = Kind::kHoldsUpJob,
          .rank = one.rank,
          .message = absl::StrCat("rank ", one.rank, " is ", core::ToAbsl(ToString(one.kind)),
                                  one.kind == Doing::kStopped ? "" : ", and others wait for it")});
  }
  actions_.emplace_back(action::SetActivity{generation_.activity = std::move(activity)});
}

void Supervisor::EndGeneration() {
  if (!generation_.report_error.ok()) return Exit(generation_.report_error);
  const std::optional<absl::StatusOr<Change>>& end = generation_.end;
  const bool failed =
      generation_.failure || (end && end->ok() && (*end)->reason == Reason::kWorkerFailed);
  failures_in_a_row_ = failed ? failures_in_a_row_ + 1 : 0;
  if (!end) return Join();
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

void Supervisor::TellCutShort(const std::string& why) {
  if (state_ != State::kStopping) return;
  Tell({.kind = Kind::kGraceOver,
        .message = "the workers are killed before their grace is over: " + why});
}

void Supervisor::Tell(LaunchEvent event) {
  event.generation = generation_.number;
  actions_.emplace_back(std::move(event));
}

}  // namespace muster::launch
