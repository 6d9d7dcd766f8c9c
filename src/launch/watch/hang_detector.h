// Decides, from what a node's workers and the rest of the job are doing, whether one of them hangs.
// A plain value, like the Supervisor that it is a part of. docs/hangs.md has the rules.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/task.h"
#include "muster/job.h"

namespace muster::launch {

using core::TimePoint;

struct Deadline {
  TimePoint set_at{}, due{};
};

// One worker, since it was last looked at.
struct Observation {
  int rank = 0;
  bool active = false;  // It has computed, woken up, read or written.
  bool stopped = false;
  bool tells = false;      // It says when it waits.
  std::int64_t steps = 0;  // Changes whenever it makes progress.
  std::optional<std::string> waits_in{};
  std::optional<Deadline> deadline{};  // Its own.
  std::vector<bool> samples{};         // Whether it was waiting, at random moments.
};

struct LocalActivity {
  WorkerActivity::Kind kind = WorkerActivity::Kind::kWaiting;
  int rank = 0;
  TimePoint since{};
  std::string detail{};

  friend bool operator==(const LocalActivity&, const LocalActivity&) = default;
};

class HangDetector {
 public:
  HangDetector() = default;
  // A limit of zero is none.
  HangDetector(Duration hang_timeout, Duration busy_timeout);

  void Observe(const std::vector<Observation>& observations, TimePoint now);
  void Hear(const std::vector<WorkerActivity>& job, TimePoint now);
  // After a pause, which is no evidence of anything.
  void StartAfresh(TimePoint now);

  // What the job should know of this node.
  std::vector<LocalActivity> Activity(TimePoint now) const;
  // A reason to end the round.
  std::optional<WorkerFailure> Verdict(TimePoint now) const;
  // Once another node's failure has ended the round: weaker evidence that the cause is here.
  std::optional<WorkerFailure> Suspect(TimePoint now) const;

 private:
  using Kind = WorkerActivity::Kind;

  struct Worker {
    Observation last{};
    TimePoint active_at{}, stepped_at{};
    std::optional<TimePoint> stopped_since{}, waiting_since{};
    std::deque<bool> samples{};
    std::optional<TimePoint> often_waits_since{};
    bool seldom_waits = false;
  };

  static void CountSamples(Worker& worker, TimePoint now);
  std::optional<Duration> HeardFor(Kind kind, TimePoint now) const;
  bool IsPast(const Deadline& deadline, double share, TimePoint now) const;

  Duration hang_timeout_ = kForever, busy_timeout_ = kForever;
  Duration report_after_ = kForever;
  std::map<int, Worker> workers_;    // By rank.
  std::map<Kind, TimePoint> heard_;  // Since when the job has had each.
  TimePoint busy_heard_at_{}, afresh_at_{};
};

}  // namespace muster::launch
