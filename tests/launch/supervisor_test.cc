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
      {"check", absl::FailedPreconditionError("its check failed")},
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
  return Change{reason, "", in.Text("why"), state, in.Number("signal")};
}

Observation ObservationOf(const ScenarioInput& in) {
  Observation seen{in.Number("rank"), in.Has("active"), in.Has("stopped"), /*tells=*/true};
  if (in.Has("waits")) seen.waits_in = "barrier";
  return seen;
}

Supervisor::Event EventOf(const ScenarioInput& in) {
  const std::string& name = in.name();
  if (name == "start") return event::Start{};
  if (name == "shutdown") return event::Shutdown{in.Has("kill"), in.Number("signal")};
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
  if (name == "notice-given") return event::NoticeGiven{};
  if (name == "node-checked") return event::NodeChecked{StatusOf(in)};
  if (name == "observed") return event::WorkersObserved{{ObservationOf(in)}};
  if (name == "another-waits") return event::ActivityHeard{{{WorkerActivity::Kind::kWaiting}}};
  if (name == "worker-ended") {
    return event::WorkerEnded{in.Number("rank"), {in.Number("code")}, in.Text("said")};
  }
  if (name == "workers-paused") return event::WorkersPaused{};
  if (name == "workers-too-late") return event::WorkersTooLate{};
  if (name == "workers-gone") return event::WorkersGone{};
  throw std::runtime_error("no such event: " + name);
}

struct ActionText {
  static std::string At(TimePoint time) {
    return time == TimePoint::max() ? "never" : test::ScenarioTime(core::Elapsed({}, time));
  }
  std::string operator()(const action::Join& join) {
    return StrCat(join.unfit.empty() ? "join" : "join as unfit",
                  join.extra == Duration() ? "" : " extra=" + test::ScenarioTime(join.extra));
  }
  std::string operator()(const action::CheckRound& /*check*/) { return "check-round"; }
  std::string operator()(const action::ReportFailure& report) {
    const WorkerFailure& failure = report.failure;
    const bool hangs = failure.kind != WorkerFailure::Kind::kExit;
    return StrCat("report-failure rank=", failure.rank,
                  hangs ? " hang" : StrCat(" code=", failure.exit_code),
                  failure.secondary ? " secondary" : "", failure.fatal ? " fatal" : "");
  }
  std::string operator()(const action::GiveNotice& notice) {
    return StrCat("give-notice signal=", notice.signal);
  }
  std::string operator()(const action::RecordPause& pause) {
    return "record-pause " + test::ScenarioTime(pause.span);
  }
  std::string operator()(const action::SetActivity& set) {
    std::string text = "set-activity";
    for (const LocalActivity& one : set.activity) text += " " + std::string(ToString(one.kind));
    return text;
  }
  std::string operator()(const action::CheckNode& /*check*/) { return "check-node"; }
  std::string operator()(const action::TakeStacks& /*take*/) { return "take-stacks"; }
  std::string operator()(const action::Finish& /*finish*/) { return "finish"; }
  std::string operator()(const action::ReadResult& /*read*/) { return "read-result"; }
  std::string operator()(const action::StartWorkers& start) {
    return "start-workers" + (start.until ? " until " + At(*start.until) : "");
  }
  std::string operator()(const action::RunUntil& run) { return "run-until " + At(run.until); }
  std::string operator()(const action::ResumeWorkers& /*resume*/) { return "resume-workers"; }
  std::string operator()(const action::StopWorkers& stop) {
    return stop.signal == SIGTERM ? "stop-workers" : StrCat("stop-workers signal=", stop.signal);
  }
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
  LaunchOptions options{.node = {.min_peers = 2}, .store_url = "etcd://store"};
  Supervisor supervisor(options);
  const auto step = [&](const ScenarioInput& in) {
    std::vector<std::string> lines;
    if (in.name() == "options") {
      options.workers = in.Number("workers", 1);
      options.run_in_doubt = in.Has("run-in-doubt");
      options.outage_limit = in.Time("outage-limit", options.outage_limit);
      options.hang_timeout = in.Time("hang-timeout", options.hang_timeout);
      options.preemption_grace = in.Time("preemption-grace", kForever);
      options.node_check = in.Text("node-check");
      if (in.Has("fatal")) options.fatal_exit_codes = {in.Number("fatal")};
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
