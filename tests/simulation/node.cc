#include "node.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "muster/errors.h"
#include "process/guarded_process.h"
#include "rendezvous/collectives.h"
#include "rendezvous/job_status.h"
#include "rendezvous/options.h"
#include "rendezvous/round_calls.h"

namespace muster::test {

namespace action = launch::action;
namespace event = launch::event;

SimulatedNode::SimulatedNode(const core::Client& client, Plan plan, Auditor& auditor,
                             std::function<void(const SimulatedNode&)> on_work)
    : plan_(std::move(plan)),
      auditor_(auditor),
      on_work_(std::move(on_work)),
      loop_(client.loop()),
      session_(client, rendezvous::Normalize(plan_.options.node).value()) {
  renewals_ = session_.on_lease_deadline.Add([this](core::TimePoint deadline) {
    Post(event::LeaseRenewed{process::PauseTime(deadline, plan_.options.node.heartbeat_ttl)});
  });
}

bool SimulatedNode::working() const { return has_workers_ && !paused_ && loop_.Now() < guard_; }

void SimulatedNode::EndWorkers(int code) {
  if (!working() || (code == 0 && gathering_)) return;
  code == 0 ? auditor_.Succeeded(*round_) : auditor_.WorkerFailed();
  Post(event::WorkerEnded{.exit = {code}});
  Do(action::KillWorkers{});
}

void SimulatedNode::SetFrozen(bool frozen) {
  frozen_ = frozen;
  Post(event::Timer{});
}

void SimulatedNode::Post(launch::Supervisor::Event event) {
  events_.push_back(std::move(event));
  drain_ = loop_.Soon([this] {
    while (!frozen_ && !events_.empty()) {
      const auto actions = supervisor_.Step(events_.front(), loop_.Now());
      events_.pop_front();
      for (const auto& asked : actions) std::visit([this](const auto& one) { Do(one); }, asked);
    }
  });
}

void SimulatedNode::Do(const action::Join& /*join*/) {
  change_.Cancel();
  call_.Cancel();
  std::erase_if(events_,
                [](const auto& e) { return std::holds_alternative<event::RoundEnded>(e); });
  Sync();
}

// As in the launcher, a spare outwaits its timeouts.
void SimulatedNode::Sync() {
  const SyncOptions options{
      .value = plan_.label,
      .on_progress = [this](const Progress& progress) { spare_ |= progress.spare; },
      .call = {.timeout = plan_.options.join_timeout},
      .await_namesake = true};
  call_ = session_.Sync(options, [this](const absl::StatusOr<rendezvous::PackedRound>& packed) {
    const absl::Status& why = packed.status();
    const bool timed_out = absl::IsDeadlineExceeded(why);
    if (timed_out && !done() && (IsUnreachable(why) || std::exchange(spare_, false))) return Sync();
    if (why.ok()) return OnJoined(session_.Unpack(*packed).value());
    auditor_.Require(done() || timed_out || IsJobEnded(why) || IsSuperseded(why) ||
                         absl::StrContains(why.message(), "the store has lost the job"),
                     "SyncPeers gave " + why.ToString());
    if (!done()) Post(event::JoinFailed{why});
  });
}

void SimulatedNode::OnJoined(const Round& round) {
  auditor_.Require(!round_ || round.generation > round_->generation(),
                   "a generation that went back");
  round_ = session_.ContextOf(round).value();
  auditor_.Joined(plan_.label, *round_, round);
  Post(event::Joined{round.generation, round.rank, round.size, round.rank, round.size});
  change_ = rendezvous::WaitForChange(round_, {},
                                      [this](auto change) { Post(event::RoundEnded{change}); });
  gathering_ = plan_.gathers;
  if (!gathering_) return;
  gather_ =
      rendezvous::AllGather(round_, "labels", plan_.label, {}, [this, round](const auto& output) {
        gathering_ = false;
        if (!output.ok()) return;
        std::vector<std::string> labels;
        for (const Peer& peer : round.peers) labels.push_back(peer.value);
        auditor_.Require(
            rendezvous::UnpackGather({}, "labels", round.size, *output).value() == labels,
            "a wrong all-gather");
      });
}

void SimulatedNode::Do(const action::CheckRound& /*check*/) {
  call_ = rendezvous::GetKey(round_, "", {},
                             [this](const auto& got) { Post(event::RoundChecked{got.status()}); });
}

void SimulatedNode::Do(const action::ReportFailure& report) {
  call_ = session_.ReportFailure(round_, report.failure, {}, [this](const auto& told) {
    Post(event::FailureReported{told.status()});
  });
}

void SimulatedNode::Do(const action::GiveNotice& notice) {
  call_ = session_.GiveNotice(round_, notice.signal, {.timeout = kForever},
                              [this](const auto& /*told*/) { Post(event::NoticeGiven{}); });
}

void SimulatedNode::Do(const action::RecordPause& pause) {
  call_ = rendezvous::RecordPause(round_, pause.span, {}, [](const auto& /*told*/) {});
}

void SimulatedNode::Do(const action::Finish& /*finish*/) {
  change_ = session_.Finish(round_, {}, [this](auto change) { Post(event::RoundEnded{change}); });
}

void SimulatedNode::Do(const action::ReadResult& read) {
  if (absl::IsDeadlineExceeded(read.why)) return Post(event::ResultRead{read.why});
  call_ = rendezvous::ReadStatus(
      session_.client(), "job", session_.machine().run(), {},
      [this, why = read.why](const auto& job) {
        const bool completed = IsJobEnded(why) && job.ok() && job->state == JobState::kCompleted;
        Post(event::ResultRead{LaunchResult{.exit_code = completed ? 0 : 1}});
      });
}

void SimulatedNode::Do(const action::StartWorkers& start) {
  has_workers_ = true;
  paused_ = false;
  SetGuard(start.until.value());
  on_work_(*this);
}

void SimulatedNode::SetGuard(core::TimePoint until) {
  guard_ = until;
  pause_ = loop_.At(until, [this] {
    if (has_workers_ && !std::exchange(paused_, true)) Post(event::WorkersPaused{});
  });
}

void SimulatedNode::Do(const action::ResumeWorkers& /*resume*/) {
  paused_ = false;
  on_work_(*this);
}

void SimulatedNode::Do(const action::KillWorkers& /*kill*/) {
  if (!std::exchange(has_workers_, false)) return;
  gone_.Cancel();
  Post(event::WorkersGone{});
}

void SimulatedNode::WorkersGoneAfter(Duration wait) {
  gone_ = loop_.After(wait, [this] { Do(action::KillWorkers{}); });
}

void SimulatedNode::Do(const action::SetTimer& timer) {
  timer_ = loop_.At(timer.at, [this] { Post(event::Timer{}); });
}

void SimulatedNode::Do(const action::Exit& exit) {
  if (exit.result.ok() && exit.result->exit_code == 0) {
    auditor_.ExitedWithSuccess(plan_.label, session_.machine().run());
  }
  auditor_.Require(!has_workers_, plan_.label + " exits and leaves workers behind");
  call_ = session_.Leave({.timeout = std::chrono::seconds(2)}, [](const auto& /*left*/) {});
}

}  // namespace muster::test
