// A launcher in the simulation: a real Supervisor and NodeSession, with pretended workers and
// guards.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "auditor.h"
#include "launch/supervisor.h"
#include "rendezvous/node_session.h"

namespace muster::test {

// It lives on the loop.
class SimulatedNode {
 public:
  struct Plan {
    std::string label;
    LaunchOptions options;
    Duration stopping_takes{};  // How long its workers need after TERM.
    bool gathers = false;       // Each round begins with an all-gather.
  };

  // `on_work` is called whenever its workers begin or go on to run.
  SimulatedNode(const core::Client& client, Plan plan, Auditor& auditor,
                std::function<void(const SimulatedNode&)> on_work);

  void Start() { Post(launch::event::Start{}); }
  void Shutdown() { Post(launch::event::Shutdown{.notice = SIGTERM}); }
  void EndWorkers(int code);
  // A frozen launcher takes no event, but its guards and workers go on.
  void SetFrozen(bool frozen);

  const std::string& label() const { return plan_.label; }
  const std::string& name() const { return plan_.options.node.name; }
  bool working() const;  // Its workers run at this moment.
  bool settled() const { return state() == launch::Supervisor::State::kRunning && !gathering_; }
  bool done() const { return state() == launch::Supervisor::State::kDone; }
  bool coordinates() const { return session_.machine().session().coordinating != 0; }
  launch::Supervisor::State state() const { return supervisor_.state(); }
  const rendezvous::RoundPtr& round() const { return round_; }

 private:
  void Post(launch::Supervisor::Event event);
  void Sync();
  void OnJoined(const Round& round);
  void SetGuard(core::TimePoint until);
  void WorkersGoneAfter(Duration wait);

  void Do(const launch::action::Join& join);
  void Do(const launch::action::CheckRound& check);
  void Do(const launch::action::ReportFailure& report);
  void Do(const launch::action::GiveNotice& notice);
  void Do(const launch::action::RecordPause& pause);
  void Do(const launch::action::SetActivity& /*set*/) {}
  void Do(const launch::action::CheckNode& /*check*/) { Post(launch::event::NodeChecked{}); }
  void Do(const launch::action::TakeStacks& /*take*/) {}
  void Do(const launch::action::Finish& finish);
  void Do(const launch::action::ReadResult& read);
  void Do(const launch::action::StartWorkers& start);
  void Do(const launch::action::RunUntil& run) { SetGuard(run.until); }
  void Do(const launch::action::ResumeWorkers& resume);
  void Do(const launch::action::StopWorkers& /*stop*/) { WorkersGoneAfter(plan_.stopping_takes); }
  void Do(const launch::action::KillWorkers& kill);
  void Do(const launch::action::SetTimer& timer);
  void Do(const launch::action::Exit& exit);
  void Do(const LaunchEvent& /*event*/) {}

  const Plan plan_;
  Auditor& auditor_;
  const std::function<void(const SimulatedNode&)> on_work_;
  core::Loop& loop_;
  rendezvous::NodeSession session_;
  launch::Supervisor supervisor_{plan_.options};
  rendezvous::RoundPtr round_;
  std::deque<launch::Supervisor::Event> events_;
  bool frozen_ = false, spare_ = false, gathering_ = false;
  bool has_workers_ = false, paused_ = false;
  core::TimePoint guard_{};
  core::Pending renewals_, drain_, call_, change_, gather_, timer_, pause_, gone_;
};

}  // namespace muster::test
