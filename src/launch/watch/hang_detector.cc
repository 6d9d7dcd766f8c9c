#include "launch/watch/hang_detector.h"

#include <algorithm>
#include <utility>

namespace muster::launch {
namespace {

using core::Elapsed;
using Failure = WorkerFailure::Kind;

// When one busy node falls silent, another needs this long to speak up.
constexpr Duration kHandOver{2'000};
constexpr Duration kSuspectStopped{1'000}, kSuspectIdle{10'000};

// A straggler waits 0 to 5% of the time, and its peers about half.
constexpr std::size_t kFewestSamples = 40, kMostSamples = 120;
constexpr double kOften = 0.3, kNoLongerOften = 0.15, kSeldom = 0.08, kNoLongerSeldom = 0.2;
constexpr Duration kLongestStep{5'000};  // A longer wait is for an evaluation or the like.

Duration Lasted(const std::optional<TimePoint>& since, TimePoint now) {
  return since ? Elapsed(*since, now) : Duration(-1);
}

WorkerFailure Hang(int rank, Failure kind, Duration stalled, bool secondary = false) {
  return {.rank = rank, .kind = kind, .stalled = stalled, .secondary = secondary};
}

}  // namespace

HangDetector::HangDetector(Duration hang_timeout, Duration busy_timeout)
    : hang_timeout_(hang_timeout > Duration() ? hang_timeout : kForever),
      busy_timeout_(busy_timeout > Duration() ? busy_timeout : kForever),
      report_after_(std::min(hang_timeout_, busy_timeout_) / 2) {}

void HangDetector::Observe(const std::vector<Observation>& observations, TimePoint now) {
  std::map<int, Worker> before = std::exchange(workers_, {});
  for (const Observation& seen : observations) {
    Worker& worker = workers_[seen.rank] =
        std::move(before.try_emplace(seen.rank, Worker{{}, now, now}).first->second);
    const bool stepped = std::exchange(worker.last, seen).steps != seen.steps;
    if (stepped) worker.stepped_at = now;
    if (stepped || seen.active) worker.active_at = now;
    const auto track = [now](std::optional<TimePoint>& since, bool holds) {
      since = holds ? std::optional(since.value_or(now)) : std::nullopt;
    };
    if (stepped) worker.waiting_since.reset();
    track(worker.stopped_since, seen.stopped);
    track(worker.waiting_since, seen.waits_in && !seen.stopped);
    CountSamples(worker, now);
  }
}

void HangDetector::CountSamples(Worker& worker, TimePoint now) {
  if (worker.last.steps == 0 || Elapsed(worker.stepped_at, now) > kLongestStep) return;
  std::deque<bool>& samples = worker.samples;
  samples.insert(samples.end(), worker.last.samples.begin(), worker.last.samples.end());
  while (samples.size() > kMostSamples) samples.pop_front();
  if (samples.size() < kFewestSamples) return;
  const double share = static_cast<double>(std::count(samples.begin(), samples.end(), true)) /
                       static_cast<double>(samples.size());
  if (share >= kOften && !worker.often_waits_since) worker.often_waits_since = now;
  if (share < kNoLongerOften) worker.often_waits_since.reset();
  worker.seldom_waits = share <= (worker.seldom_waits ? kNoLongerSeldom : kSeldom);
}

void HangDetector::Hear(const std::vector<WorkerActivity>& job, TimePoint now) {
  std::map<Kind, TimePoint> before = std::exchange(heard_, {});
  if (before.contains(Kind::kBusy)) busy_heard_at_ = now;
  for (const WorkerActivity& one : job) {
    heard_[one.kind] = before.try_emplace(one.kind, now).first->second;
  }
}

void HangDetector::StartAfresh(TimePoint now) {
  workers_.clear();
  for (auto& [kind, since] : heard_) since = now;
  afresh_at_ = now;
}

std::optional<Duration> HangDetector::HeardFor(Kind kind, TimePoint now) const {
  const auto found = heard_.find(kind);
  return found != heard_.end() ? std::optional(Elapsed(found->second, now)) : std::nullopt;
}

bool HangDetector::IsPast(const Deadline& deadline, double share, TimePoint now) const {
  return now - std::max(deadline.set_at, afresh_at_) >= share * (deadline.due - deadline.set_at);
}

std::vector<LocalActivity> HangDetector::Activity(TimePoint now) const {
  std::map<Kind, LocalActivity> first;
  for (const auto& [rank, worker] : workers_) {
    const auto add = [&, rank = rank](Kind kind, TimePoint since, const std::string& detail = {}) {
      first.try_emplace(kind, LocalActivity{kind, rank, since, detail});
    };
    if (Lasted(worker.stopped_since, now) >= report_after_) {
      add(Kind::kStopped, *worker.stopped_since);
    } else if (Lasted(worker.waiting_since, now) >= report_after_) {
      add(Kind::kWaiting, *worker.waiting_since, *worker.last.waits_in);
    } else if (heard_.contains(Kind::kWaiting) && !worker.waiting_since && !worker.stopped_since) {
      const TimePoint stall = heard_.at(Kind::kWaiting);
      const Duration quiet = Elapsed(worker.active_at, now);
      if (worker.active_at > stall && quiet < hang_timeout_) {
        add(Kind::kBusy, stall);
      } else if (quiet >= report_after_) {
        add(Kind::kIdle, worker.active_at);
      }
    }
    if (worker.often_waits_since) add(Kind::kOftenWaiting, *worker.often_waits_since);
    if (worker.seldom_waits && heard_.contains(Kind::kOftenWaiting)) {
      add(Kind::kStraggling, heard_.at(Kind::kOftenWaiting));
    }
  }
  std::vector<LocalActivity> all;
  for (auto& [kind, activity] : first) all.push_back(std::move(activity));
  return all;
}

std::optional<WorkerFailure> HangDetector::Verdict(TimePoint now) const {
  const std::optional<Duration> heard = HeardFor(Kind::kWaiting, now);
  const Duration waited = heard ? *heard + report_after_ : Duration(-1);
  // An idle rank may be waiting for a busy one, in a way that cannot be seen.
  const bool anyone_busy = heard_.contains(Kind::kBusy) || Elapsed(busy_heard_at_, now) < kHandOver;
  std::optional<WorkerFailure> weaker;
  for (const auto& [rank, worker] : workers_) {
    const Duration stopped = Lasted(worker.stopped_since, now);
    const Duration quiet = Elapsed(worker.active_at, now);
    const bool waits = worker.waiting_since.has_value();
    const std::optional<Deadline>& deadline = worker.last.deadline;
    const bool late = deadline && IsPast(*deadline, 1, now);
    if (std::min(stopped, waited) >= hang_timeout_ || stopped >= busy_timeout_ ||
        (late && stopped >= kSuspectStopped)) {
      return Hang(rank, Failure::kStopped, stopped);
    }
    if (!waits && !worker.stopped_since && !anyone_busy &&
        std::min(quiet, waited) >= hang_timeout_) {
      return Hang(rank, Failure::kIdle, waited);
    }
    if (weaker && !weaker->secondary) continue;
    const Duration stepless = Elapsed(worker.stepped_at, now);
    if (late) {
      weaker = Hang(rank, Failure::kOverdue, Elapsed(deadline->set_at, now), waits);
    } else if (!waits && std::min(stepless, waited) >= busy_timeout_) {
      weaker = Hang(rank, Failure::kOverdue, waited);
    } else if (Lasted(worker.waiting_since, now) - kHandOver >= busy_timeout_) {
      weaker = Hang(rank, Failure::kOverdue, stepless, /*secondary=*/true);
    }
  }
  return weaker;
}

std::optional<WorkerFailure> HangDetector::Suspect(TimePoint now) const {
  std::optional<WorkerFailure> weaker;
  for (const auto& [rank, worker] : workers_) {
    const Duration stopped = Lasted(worker.stopped_since, now);
    if (stopped >= kSuspectStopped) return Hang(rank, Failure::kStopped, stopped);
    if (worker.waiting_since || (weaker && weaker->kind == Failure::kIdle)) continue;
    const Duration quiet = Elapsed(worker.active_at, now);
    if (worker.last.tells && quiet >= std::min(report_after_, kSuspectIdle)) {
      weaker = Hang(rank, Failure::kIdle, quiet);
    } else if (worker.last.deadline && IsPast(*worker.last.deadline, 0.8, now)) {
      weaker = Hang(rank, Failure::kOverdue, Elapsed(worker.last.deadline->set_at, now));
    }
  }
  return weaker;
}

}  // namespace muster::launch
