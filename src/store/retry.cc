#include "store/retry.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "muster/counters.h"
#include "store/await.h"
#include "store/connection.h"

namespace muster {

RetryPolicy RetryPolicy::Fixed(int attempts, Duration pause) {
  return {.initial_backoff = pause,
          .max_backoff = pause,
          .multiplier = 1.0,
          .jitter = 0.0,
          .total_timeout = kForever,
          // 0 would mean no limit at all, so it is made invalid instead.
          .max_attempts = attempts > 0 ? attempts : -1};
}

namespace core {
namespace {

// After this many attempts even a cure that is said to be in place gets a pause.
constexpr int kMaxPromptAttempts = 4;

}  // namespace

absl::Status CheckPolicy(const RetryPolicy& policy) {
  const auto bad = [](const char* why) {
    return absl::InvalidArgumentError(absl::StrCat("bad retry policy: ", why));
  };
  const Duration zero = Duration::zero();
  if (policy.initial_backoff < zero || policy.max_backoff < zero) return bad("a negative backoff");
  if (!(policy.multiplier >= 1.0)) return bad("multiplier is below 1");
  if (!(policy.jitter >= 0.0 && policy.jitter <= 1.0)) return bad("jitter is not within 0 to 1");
  if (policy.attempt_timeout <= zero) return bad("attempt_timeout is not positive");
  if (policy.total_timeout <= zero) return bad("total_timeout is not positive");
  if (policy.max_attempts < 0) return bad("max_attempts is not positive");
  return absl::OkStatus();
}

Duration Backoff(const RetryPolicy& policy, int failures, double random) {
  constexpr double kLongest = 1e15;  // Keeps the conversion in range.
  if (policy.initial_backoff == Duration::zero()) return Duration::zero();
  const double grown = static_cast<double>(policy.initial_backoff.count()) *
                       std::pow(policy.multiplier, failures - 1);
  const double full = std::min({grown, static_cast<double>(policy.max_backoff.count()), kLongest});
  return Duration(std::llround(full * (1.0 - policy.jitter * random)));
}

Pending Pause(Connection& connection, const RetryPolicy& policy, Duration pause, Task resume) {
  // Even the shortest pause lets the loop see to its I/O, and lets a manual clock stand still.
  pause = std::max(pause, Duration(1));
  if (policy.max_attempts > 0) return connection.loop().After(pause, std::move(resume));
  const auto once = [task = std::make_shared<Task>(std::move(resume))] {
    if (Task first = std::exchange(*task, nullptr)) std::move(first)();
  };
  Pending timer = connection.loop().After(pause, once);
  Pending recovery = connection.OnStateChange([once](const ConnectionState& state) {
    if (state.phase == ConnectionState::Phase::kConnected) once();
  });
  return Pending([timer = std::move(timer), recovery = std::move(recovery)] {});
}

RetryLoop::RetryLoop(const Client& client, const CallOptions& call)
    : connection_(client.connection()),
      policy_(call.retry.value_or(client.policy())),
      limits_{.timeout = call.timeout.value_or(policy_.total_timeout), .stop = call.stop},
      started_(client.loop().Now()),
      crowd_(client.crowd()) {}

Pending RetryLoop::Run(std::unique_ptr<RetryLoop> call, absl::Status check) {
  call->Start(std::move(check));
  return Pending([call = std::move(call)] {});
}

Backend& RetryLoop::backend() const { return connection_.backend(); }

std::string RetryLoop::Operation() const {
  const std::string name = Name();
  return name.substr(0, name.find(' '));
}

void RetryLoop::CountTime() { counters_->latency.Add(connection_.loop().Now() - started_); }

void RetryLoop::Start(absl::Status check) {
  counters_ = &connection_.counters().operations[Operation()];
  ++counters_->calls;
  check.Update(CheckPolicy(policy_));
  if (connection_.closed()) check.Update(ClosedError());
  if (limits_.stop.stop_requested()) check.Update(StoppedError());
  if (limits_.timeout <= Duration::zero()) {
    check.Update(absl::DeadlineExceededError("its timeout left no time to ask"));
  }
  if (!check.ok()) {
    step_ = connection_.loop().Soon([this, check] { End(check); });
    return;
  }
  interrupt_ =
      OnInterrupt(connection_, limits_, [this](const absl::Status& why) { Interrupted(why); });
  NextAttempt();
}

void RetryLoop::NextAttempt() {
  ++attempts_;
  ++counters_->attempts;
  paused_ = false;
  step_ = Try(attempt());
}

void RetryLoop::Failed(Failure failure) {
  NoteEndpoint(failure.endpoint);
  maybe_applied_ |= failure.maybe_applied;
  drops_ += failure.dropped ? 1 : 0;
  last_error_ = std::move(failure.status);
  if (failure.retry == Failure::Retry::kNever) return End(last_error_);
  if (attempts_ == policy_.max_attempts) {
    return End(MarkUnreachable(
        absl::UnavailableError(absl::StrCat("out of attempts: ", last_error_.message()))));
  }

  Loop& loop = connection_.loop();
  const bool prompt = failure.retry == Failure::Retry::kNow && attempts_ <= kMaxPromptAttempts;
  const Duration pause = prompt ? Duration() : PauseAfter(failure);
  connection_.retry_log().Log(loop.Now(), LogLevel::kWarning,
                              absl::StrCat(Name(), ": ", last_error_.message(), History(),
                                           "; retrying in ", FormatDuration(pause)));
  paused_ = true;
  step_ = prompt ? loop.Soon([this] { NextAttempt(); })
                 : Pause(connection_, policy_, pause, [this] { NextAttempt(); });
}

Duration RetryLoop::PauseAfter(const Failure& failure) {
  const double random = connection_.loop().RandomFraction();
  const Duration own = Backoff(policy_, ++pauses_, random);
  if (!failure.busy) return own;
  // Thousands who retry as one client would keep the store from catching up. These pauses grow
  // until they all make about a thousand tries a second, but leave time to try again before the
  // deadline.
  const RetryPolicy shared{.initial_backoff = Duration(crowd_.size / 10),
                           .max_backoff = Duration(crowd_.size)};
  const TimePoint deadline =
      std::min(crowd_.deadline, Later(started_, limits_.timeout.value_or(kForever)));
  const Duration left = Elapsed(connection_.loop().Now(), deadline);
  return std::max(own, std::min(Backoff(shared, ++busy_answers_, random), left / 2));
}

void RetryLoop::Interrupted(const absl::Status& why) {
  if (!absl::IsDeadlineExceeded(why)) return End(why);
  const ConnectionState state = connection_.state();
  if (!paused_) NoteEndpoint(state.endpoint);
  std::string cause = last_error_.ok() ? state.detail : MessageOf(last_error_);
  if (cause.empty()) cause = "no answer";
  End(MarkUnreachable(absl::DeadlineExceededError("timed out: " + cause)));
}

void RetryLoop::End(const absl::Status& status) {
  const bool in_doubt = InDoubt();
  Halt();
  CountTime();
  ++counters_->failures;
  counters_->unknown_outcomes += in_doubt ? 1 : 0;
  if (IsStoreReset(status)) connection_.kept_leases().RefreshAll();
  absl::Status last = WithMessage(status, absl::StrCat(Name(), in_doubt ? ": outcome unknown" : "",
                                                       ": ", status.message(), History()));
  GiveUp(in_doubt ? MarkOutcomeUnknown(std::move(last)) : std::move(last));
}

void RetryLoop::Halt() {
  interrupt_.Cancel();
  step_.Cancel();
}

void RetryLoop::NoteEndpoint(const std::string& names) {
  for (const absl::string_view name : absl::StrSplit(names, ", ", absl::SkipEmpty())) {
    if (std::find(endpoints_.begin(), endpoints_.end(), name) == endpoints_.end()) {
      endpoints_.emplace_back(name);
    }
  }
}

std::string RetryLoop::History() const {
  if (attempts_ == 0) return "";
  return absl::StrCat(" (", attempts_, attempts_ == 1 ? " attempt in " : " attempts in ",
                      FormatDuration(Elapsed(started_, connection_.loop().Now())),
                      endpoints_.empty() ? "" : ", tried ", absl::StrJoin(endpoints_, ", "), ")");
}

}  // namespace core
}  // namespace muster
