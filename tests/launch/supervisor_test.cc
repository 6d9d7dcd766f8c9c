// Plays the scenarios in testdata/ to a Supervisor.
#include "launch/supervisor.h"

#include <gtest/gtest.h>

#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "muster/master.h"
#include "rendezvous/protocol/errors.h"
#include "support/scenario.h"
#include "support/temp_dir.h"

namespace muster::launch {
namespace {

using absl::StrCat;
using test::ScenarioInput;

absl::Status StatusOf(const ScenarioInput& in) {
  const std::map<std::string, absl::Status> errors = {
      {"", absl::OkStatus()},
      {"round-over", rendezvous::RoundOverError(1, "the job has moved on")},
      {"job-ended", rendezvous::JobEndedError("the job has ended")},
      {"superseded", rendezvous::SupersededError("a")},
      {"timeout", absl::DeadlineExceededError("timed out")},
      {"unreachable", core::MarkUnreachable(absl::DeadlineExceededError("no answer"))}};
  return errors.at(in.Text("error"));
}

absl::StatusOr<Change> ChangeOf(const ScenarioInput& in) {
  using Reason = Change::Reason;
  const std::map<std::string, std::pair<Reason, JobState>> changes = {
      {"peer-lost", {Reason::kPeerLost, JobState::kPending}},
      {"worker-failed", {Reason::kWorkerFailed, JobState::kPending}},
      {"lease-lost", {Reason::kLeaseLost, JobState::kPending}},
      {"store-reset", {Reason::kStoreReset, JobState::kPending}},
      {"superseded", {Reason::kSuperseded, JobState::kPending}},
      {"completed", {Reason::kJobEnded, JobState::kCompleted}},
      {"failed", {Reason::kJobEnded, JobState::kFailed}}};
  if (in.Has("error")) return StatusOf(in);
  const auto [reason, state] = changes.at(in.Text("why"));
  return Change{.reason = reason, .message = in.Text("why"), .job_state = state};
}

Supervisor::Event EventOf(const ScenarioInput& in) {
  const std::string& name = in.name();
  if (name == "start") return event::Start{};
  if (name == "shutdown") return event::Shutdown{in.Has("kill")};
  if (name == "timer") return event::Timer{};
  if (name == "spare") return event::Spare{};
  if (name == "joined") {
    return event::Joined{in.Number("generation"), 0, 2, 0, 4};
  }
  if (name == "join-failed") return event::JoinFailed{StatusOf(in)};
  if (name == "lease-renewed") return event::LeaseRenewed{TimePoint(in.Time("safe-until"))};
  if (name == "round-ended") return event::RoundEnded{ChangeOf(in)};
  if (name == "round-checked") return event::RoundChecked{StatusOf(in)};
  if (name == "failure-reported") return event::FailureReported{StatusOf(in)};
  if (name == "result-read") return event::ResultRead{LaunchResult{.exit_code = in.Number("code")}};
  if (name == "worker-ended") return event::WorkerEnded{in.Number("rank"), {in.Number("code")}};
  if (name == "workers-paused") return event::WorkersPaused{};
  if (name == "workers-too-late") return event::WorkersTooLate{};
  if (name == "workers-gone") return event::WorkersGone{};
  throw std::runtime_error("no such event: " + name);
}

struct ActionText {
  static std::string At(TimePoint time) {
    return time == TimePoint::max() ? "never" : test::ScenarioTime(core::Elapsed({}, time));
  }
  std::string operator()(const action::Join& /*join*/) { return "join"; }
  std::string operator()(const action::CheckRound& /*check*/) { return "check-round"; }
  std::string operator()(const action::ReportFailure& report) {
    return StrCat("report-failure rank=", report.failure.rank, " code=", report.failure.exit_code);
  }
  std::string operator()(const action::AnnounceShutdown& /*tell*/) { return "announce-shutdown"; }
  std::string operator()(const action::Finish& /*finish*/) { return "finish"; }
  std::string operator()(const action::ReadResult& /*read*/) { return "read-result"; }
  std::string operator()(const action::StartWorkers& start) {
    return "start-workers" + (start.until ? " until " + At(*start.until) : "");
  }
  std::string operator()(const action::RunUntil& run) { return "run-until " + At(run.until); }
  std::string operator()(const action::ResumeWorkers& /*resume*/) { return "resume-workers"; }
  std::string operator()(const action::StopWorkers& /*stop*/) { return "stop-workers"; }
  std::string operator()(const action::KillWorkers& /*kill*/) { return "kill-workers"; }
  std::string operator()(const action::SetTimer& timer) { return "set-timer " + At(timer.at); }
  std::string operator()(const action::Exit& exit) {
    if (exit.result.ok()) return StrCat("exit ", exit.result->exit_code);
    return "exit with an error: " + core::MessageOf(exit.result.status());
  }
  std::string operator()(const LaunchEvent& event) { return "tell: " + event.message; }
};

class SupervisorScenario : public testing::TestWithParam<std::string> {};

TEST_P(SupervisorScenario, Plays) {
  LaunchOptions options{.store_url = "etcd://store"};
  Supervisor supervisor(options);
  const auto step = [&](const ScenarioInput& in) {
    std::vector<std::string> lines;
    if (in.name() == "options") {
      options.workers = in.Number("workers", 1);
      options.run_in_doubt = in.Has("run-in-doubt");
      options.outage_limit = in.Time("outage-limit", options.outage_limit);
      return lines;
    }
    for (const auto& action : supervisor.Step(EventOf(in), TimePoint(in.time()))) {
      lines.push_back(std::visit(ActionText(), action));
    }
    return lines;
  };
  const std::string path = TESTDATA_PATH "/" + GetParam() + ".txt";
  const std::string played = test::PlayScenarioFile(path, step);
  EXPECT_EQ(test::ReadFile(path), played);
}

INSTANTIATE_TEST_SUITE_P(, SupervisorScenario, testing::ValuesIn(test::ScenariosIn(TESTDATA_PATH)),
                         [](const auto& scenario) { return scenario.param; });

}  // namespace
}  // namespace muster::launch
