// Three nodes' detectors, which hear each other at once, on a clock that the test moves.
#include "launch/watch/hang_detector.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "launch/watch/peer_errors.h"

namespace muster::launch {
namespace {

using namespace std::chrono_literals;
using Doing = WorkerActivity::Kind;
using Failure = WorkerFailure::Kind;
using testing::Contains;
using testing::IsEmpty;

const Observation kIdle{.tells = true}, kBusy{.active = true, .tells = true};
const Observation kWaits{.tells = true, .waits_in = "barrier"}, kStopped{.stopped = true};

class Detectors : public testing::Test {
 protected:
  // Returns the first verdict, if one comes within `span`.
  std::optional<WorkerFailure> Watch(Duration span, std::vector<Observation> workers) {
    for (const TimePoint end = now_ + span; now_ < end; now_ += 1s) {
      std::vector<WorkerActivity> job;
      said_.clear();
      for (int rank = 0; rank < 3; ++rank) {
        Observation& seen = workers[rank];
        seen.rank = rank;
        if (seen.steps != 0) ++seen.steps;
        nodes_[rank].Observe({seen}, now_);
        if (auto verdict = nodes_[rank].Verdict(now_)) return verdict;
        for (const LocalActivity& one : nodes_[rank].Activity(now_)) {
          job.push_back({one.kind});
          said_.emplace(one.kind, rank);
        }
      }
      for (HangDetector& node : nodes_) node.Hear(job, now_);
    }
    return std::nullopt;
  }

  std::vector<HangDetector> nodes_{3, HangDetector(60s, {})};
  std::set<std::pair<Doing, int>> said_;
  TimePoint now_{1h};
};

MATCHER_P2(Blames, rank, kind, "") { return arg && arg->rank == rank && arg->kind == kind; }

TEST_F(Detectors, AnIdleOrStoppedRankThatOthersWaitForHangs) {
  EXPECT_FALSE(Watch(59s, {kWaits, kIdle, kWaits}));
  EXPECT_THAT(Watch(4s, {kWaits, kIdle, kWaits}), Blames(1, Failure::kIdle));
  nodes_.assign(3, HangDetector(60s, {}));
  EXPECT_FALSE(Watch(59s, {kWaits, kWaits, kStopped}));
  EXPECT_THAT(Watch(4s, {kWaits, kWaits, kStopped}), Blames(2, Failure::kStopped));
}

TEST_F(Detectors, WithNobodyWaitingNothingHangsAndOnlyAStopIsTold) {
  EXPECT_FALSE(Watch(1h, {kIdle, kIdle, kIdle}));
  EXPECT_THAT(said_, IsEmpty());
  EXPECT_FALSE(Watch(1h, {kIdle, kStopped, kIdle}));
  EXPECT_THAT(said_, Contains(std::pair(Doing::kStopped, 1)));
}

TEST_F(Detectors, ABusyRankIsReportedAndExcusesAnIdleOne) {
  EXPECT_FALSE(Watch(1h, {kBusy, kIdle, kWaits}));
  EXPECT_THAT(said_, Contains(std::pair(Doing::kBusy, 0)));
  EXPECT_FALSE(Watch(5s, {kBusy, kBusy, kBusy}));
  EXPECT_THAT(said_, IsEmpty());
}

TEST_F(Detectors, ABusyRankIsEndedIfTheUserSetsALimit) {
  nodes_.assign(3, HangDetector(60s, 10min));
  EXPECT_FALSE(Watch(599s, {kWaits, kBusy, kWaits}));
  EXPECT_THAT(Watch(4s, {kWaits, kBusy, kWaits}), Blames(1, Failure::kOverdue));
}

TEST_F(Detectors, AWorkersOwnDeadlineNeedsNoWaiter) {
  Observation late = kBusy;
  late.deadline = {now_, now_ + 10s};
  EXPECT_FALSE(Watch(10s, {kBusy, kBusy, late}));
  EXPECT_THAT(Watch(1s, {kBusy, kBusy, late}), Blames(2, Failure::kOverdue));
}

TEST_F(Detectors, APauseIsNoEvidence) {
  EXPECT_FALSE(Watch(50s, {kWaits, kIdle, kWaits}));
  now_ += 1h;
  for (HangDetector& node : nodes_) node.StartAfresh(now_);
  EXPECT_FALSE(Watch(59s, {kWaits, kIdle, kWaits}));
}

TEST_F(Detectors, AStragglerIsNamedAndNeverEnded) {
  const Observation slow{.active = true, .steps = 1, .samples = {false, false}};
  const Observation fast{.active = true, .steps = 1, .samples = {true, false}};
  EXPECT_FALSE(Watch(10min, {slow, slow, slow}));
  EXPECT_THAT(said_, IsEmpty());
  EXPECT_FALSE(Watch(10min, {fast, slow, fast}));
  EXPECT_THAT(said_, Contains(std::pair(Doing::kStraggling, 1)));
  EXPECT_FALSE(Watch(10min, {fast, fast, fast}));
  EXPECT_THAT(said_, testing::Not(Contains(std::pair(Doing::kStraggling, 1))));
}

TEST(PeerErrors, AreToldFromAWorkersOwn) {
  const std::string traceback = "Traceback (most recent call last):\n";
  const std::string lost = "RuntimeError: [gloo/transport/tcp/pair.cc] Connection closed by peer\n";
  EXPECT_TRUE(IsCausedByPeer({1}, traceback + lost));
  EXPECT_TRUE(IsCausedByPeer({134, 6}, "Watchdog caught collective operation timeout: WorkNCCL"));
  const std::string link =
      "\nThe above exception was the direct cause of the following exception:\n\n";
  EXPECT_TRUE(IsCausedByPeer({1}, traceback + lost + link + traceback + "RuntimeError: step 12\n"));
  EXPECT_FALSE(IsCausedByPeer({1}, "[W socket.cpp:697] [c10d] Connection refused\nno GPU found\n"));
  EXPECT_FALSE(IsCausedByPeer({139, 11}, lost));
  EXPECT_FALSE(IsCausedByPeer({1}, lost + traceback + "OutOfMemoryError\n"));
  EXPECT_FALSE(IsCausedByPeer({1}, traceback + "    init('gloo', timeout=t)\nKeyError: 'x'\n"));
  EXPECT_FALSE(IsCausedByPeer({1}, traceback + "URLError: Connection reset by peer\n"));
}

}  // namespace
}  // namespace muster::launch
