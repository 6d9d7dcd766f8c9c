// A Master as seen from the loop. It does a NodeMachine's I/O: its lease, its watch and its
// requests. It turns the application's calls into events, and the machine's actions into answers.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "rendezvous/coordinator.h"
#include "rendezvous/progress_feed.h"
#include "rendezvous/round_context.h"
#include "store/resuming_watch.h"

namespace muster::rendezvous {

// A round whose peers are still as stored: unpacking many would hold up the loop's heartbeats.
struct PackedRound {
  Round round{};
  std::shared_ptr<const KeyValue> roster{};  // Null after a rank-only sync.
};

// Made, used and destroyed on the loop.
class NodeSession {
 public:
  // `options` has been through Normalize.
  NodeSession(const core::Client& client, const MasterOptions& options);
  NodeSession(const NodeSession&) = delete;
  NodeSession& operator=(const NodeSession&) = delete;
  ~NodeSession();

  const core::Client& client() const { return client_; }
  const NodeMachine& machine() const { return machine_; }

  // `options.on_progress` is called on the loop, and must only queue its news.
  core::Pending Sync(const SyncOptions& options, Done<PackedRound> done);
  absl::StatusOr<Round> Unpack(const PackedRound& packed) const;  // On any thread.
  core::Pending Finish(const RoundPtr& round, const CallOptions& call, Done<Change> done);
  core::Pending ReportFailure(const RoundPtr& round, WorkerFailure failure, const CallOptions& call,
                              Done<core::Nothing> done);
  core::Pending GiveNotice(const RoundPtr& round, int signal, const CallOptions& call,
                           Done<core::Nothing> done) const;
  void SetActivity(std::int64_t generation, std::vector<WorkerActivity> activity);
  core::Pending Leave(const CallOptions& call, Done<core::Nothing> done);

  // Never null; it has ended unless it is the present round.
  absl::StatusOr<RoundPtr> ContextOf(const Round& round) const;

  Session::State lease_state() const { return lease_state_; }
  // These must only queue their news.
  core::Listeners<Session::State> on_lease_state;
  core::Listeners<core::TimePoint> on_lease_deadline;
  core::Listeners<const std::vector<WorkerActivity>&> on_activity;

 private:
  struct SyncCall {
    core::Client in_crowd;  // For what all nodes send at once. It never gives up.
    SyncOptions options;
    Done<PackedRound> done;
    std::unique_ptr<ProgressFeed> progress{};
    core::Pending step{};
  };

  void Step(NodeMachine::Event event);
  void Do(action::Ask ask);
  void Do(action::Cancel cancel) { requests_.Cancel(cancel.purpose); }
  void Do(action::OpenSession open);
  void Do(action::CloseSession close);
  void Do(action::Coordinate coordinate);
  void Do(action::Joined joined);
  void Do(action::JoinFailed failed);
  void Do(action::RoundEnded ended);
  void Do(const action::FinishFailed& failed) { latest().finish_failed.NotifyOnce(failed.why); }
  void Do(action::Left left) { left_ = std::move(left); }
  void Do(const action::Warn& warning) const;

  void OnGranted(const core::GrantedLease& granted);
  void SetLeaseState(Session::State state);
  void OnSyncInterrupted(const absl::Status& why);
  void AnswerSync(absl::StatusOr<PackedRound> result);
  RoundContext& latest() const { return *rounds_.rbegin()->second; }

  const core::Client client_;
  const core::Client persistent_;
  NodeMachine machine_;
  std::map<std::int64_t, RoundPtr> rounds_;  // The last few, by generation.
  std::int64_t forgotten_ = 0;               // The last one dropped from there.
  Session::State lease_state_ = Session::State::kLost;

  std::vector<Revision> activity_told_;

  std::optional<SyncCall> sync_;
  CallOptions finish_call_;  // For the first request of a Finish.
  action::Left left_{};

  Requests requests_{[this](event::Answer answer) { Step(std::move(answer)); }};
  core::Pending heartbeat_;
  std::optional<core::ResumingWatch> watch_;
  std::optional<Coordinator> coordinator_;
};

}  // namespace muster::rendezvous
