// One node's way through a job's rounds. NodeSession is its driver, and docs/architecture.md has
// the diagram. Its members are in a file for each stretch of that way:
//
//   node_machine.cc   a session: one lease and one watch, from their start to their loss
//   node_run.cc       which run is this node's
//   node_join.cc      from the node's record to its rank
//   node_finish.cc    from Finish to the job's end
//   node_activity.cc  what its workers do, while the job is stalled
#pragma once

#include <optional>

#include "muster/watch.h"
#include "rendezvous/protocol/job_view.h"
#include "rendezvous/protocol/machine.h"
#include "rendezvous/protocol/membership.h"

namespace muster::rendezvous {

namespace event {

// From the application.
struct Sync {  // Joined or JoinFailed follows.
  std::string value{};
  std::optional<int> rank{};
  bool rank_only = false;
  bool await_namesake = false;
  std::string unfit{};
};
struct FailureSeen {  // It goes with the next record.
  WorkerFailure failure;
};
struct ActivityChanged {
  std::int64_t generation;
  std::vector<WorkerActivity> activity;
};
struct GiveUp {  // On the Sync under way.
  absl::Status why;
};
struct Finish {};
struct Leave {};  // Left follows.

// From the session.
struct LeaseRenewed {  // Or granted.
  LeaseId lease;
  TimePoint deadline;
};
struct ViewChanged {
  WatchUpdate update;
};
struct NodesCounted {  // By this node's coordinator.
  int nodes;
};
struct Broken {  // The lease, the watch or the coordinator has failed for good.
  absl::Status why;
};

}  // namespace event

namespace action {

struct OpenSession {  // Grants a lease, keeps it alive, and watches the view.
  bool first;         // The node has never reached the job.
};
struct CloseSession {};  // Stops all that, and the coordinator. It revokes nothing.
struct Coordinate {      // Starts a coordinator in place of any other; with `claimed` 0, none.
  Revision claimed;
};
struct Joined {
  Membership membership;
  std::shared_ptr<const KeyValue> roster;  // Null after a rank-only sync.
};
struct JoinFailed {  // The caller is told once the lease has been revoked.
  absl::Status why;
  LeaseId lease;
};
struct RoundEnded {
  Change change;
};
struct FinishFailed {
  absl::Status why;
};
struct Left {  // The same, after the announcement.
  std::optional<Txn> announcement;
  LeaseId lease;
};
struct Warn {
  std::string message;
};

}  // namespace action

using NodeAction =
    std::variant<action::Ask, action::Cancel, action::OpenSession, action::CloseSession,
                 action::Coordinate, action::Joined, action::JoinFailed, action::RoundEnded,
                 action::FinishFailed, action::Left, action::Warn>;

class NodeMachine : private Machine<NodeAction> {
 public:
  using Event = std::variant<event::Sync, event::FailureSeen, event::ActivityChanged, event::GiveUp,
                             event::Finish, event::Leave, event::LeaseRenewed, event::ViewChanged,
                             event::NodesCounted, event::Broken, event::Answer>;

  // What lasts as long as one lease.
  struct Session {
    LeaseId lease = LeaseId::kNone;  // Until it is granted.
    TimePoint deadline{};
    JobView view{};
    Revision record = 0;         // Of this node's record, once it has one.
    std::int64_t asked = 0;      // The generation that the record asks for.
    std::int64_t ticket = 0;     // Its place in the line for the coordinator's role, from 1.
    std::int64_t member_of = 0;  // The last round that it was in.
    bool claiming = false;       // For the present vacancy.
    Revision coordinating = 0;   // Of its kCoordinatorKey, while it holds that.
    int nodes = 0;               // As its coordinator counts them.
    TimePoint freeze_check_due{};
    bool was_frozen = false;
    absl::Status broken{};  // While the cause is being looked for.
  };

  // `options` has been through Normalize.
  NodeMachine(MasterOptions options, core::View keys, Incarnation incarnation, Now started)
      : options_(std::move(options)),
        keys_(std::move(keys)),
        incarnation_(incarnation),
        started_(started) {}

  std::vector<NodeAction> Step(Event event, Now now);

  const MasterOptions& options() const { return options_; }
  const Session& session() const { return session_; }
  RunId run() const { return {lineage_, run_}; }  // The one that it came to, until it leaves.
  bool waiting() const { return join_ && join_->applied; }  // Its record asks for a round.
  const absl::Status& superseded() const { return superseded_; }

 private:
  // A Sync under way.
  struct Join {
    event::Sync sync{};
    bool applied = false;
    bool passed_over = false;     // The round that the record asks for was sealed without it.
    std::optional<State> seal{};  // Of that round, if the view has shown it.
    Revision stale_state = 0;     // The store has moved on from this state; the view will follow.
    State undecided{};            // The state whose run may be this node's.
    TimePoint age_asked{};
    bool age_asked_twice = false;
    LeaseId mark_lease = LeaseId::kNone;  // For the mark on a name that it takes.
    Revision expected = 0;                // These four are of the put under way.
    LeaseId evicted = LeaseId::kNone;
    std::int64_t generation = 0;
    std::string record{};
    Membership found{};  // These two, of a seal that it missed, until its record is confirmed.
    std::shared_ptr<const KeyValue> roster{};
  };

  // node_machine.cc
  void On(event::FailureSeen seen) { failure_ = std::move(seen.failure); }
  void On(const event::GiveUp& give_up) { FailJoin(give_up.why); }
  void On(const event::Leave& leave);
  void On(const event::LeaseRenewed& renewed);
  void On(event::ViewChanged changed);
  void On(const event::NodesCounted& counted) { session_.nodes = counted.nodes; }
  void On(const event::Broken& broken) { Break(broken.why); }
  void On(const event::Answer& answer);
  void OnError(Purpose purpose, const absl::Status& error);
  // Asks for the one thing that the join, or the finish, waits for next.
  void Next(Purpose purpose, Request request);
  void CancelNext();
  void OpenSession();
  bool Adopt(JobView view, const absl::Status& fault);
  void React();
  void Campaign();
  void Break(const absl::Status& why);
  void OnDiagnosis(const TxnResult& found);
  void EndSession(absl::Status why);
  LeaseId CloseSession(bool store_reset = false);  // Returns the lease that is left to revoke.
  void EndRound(Change change);
  void CheckRound();

  // node_run.cc
  void FollowRun(const State& state);
  void ChooseRun();
  void OnRunAnswer(Purpose purpose, const Reply& reply);
  void TakeRun(std::int64_t run);
  // What this node could say of its job, if the record that it last saw turned out to be lost.
  LostJob Recall(bool store_reset) const;

  // node_join.cc
  void On(event::Sync sync);
  void AdvanceJoin();
  void PutRecord(Revision expected, LeaseId evicted);
  void OnRecordPut(const TxnResult& result);
  void OnRoster(const StoredRoster& stored);
  void OnRecordConfirmed(const TxnResult& result);
  void Enter(State sealed, int rank, int size, std::shared_ptr<const KeyValue> roster);
  void FailJoin(absl::Status why);

  // node_finish.cc
  void On(const event::Finish& finish);
  void OnFinishAnswer(const event::Answer& answer);
  void OnMembersRead(const TxnResult& found);

  // node_activity.cc
  void On(event::ActivityChanged changed);
  std::optional<Txn> ActivityUpdate() const;
  void ShareActivity();
  void OnActivityAnswer(const event::Answer& answer);

  const MasterOptions options_;
  const core::View keys_;
  const Incarnation incarnation_;

  bool reached_ = false;  // It has had a lease since it started or left.
  bool in_session_ = false;
  Session session_;
  std::optional<Join> join_;
  std::optional<Purpose> next_;

  Membership round_;  // The latest.
  std::int64_t last_generation_ = 0;
  bool in_round_ = false;
  bool finished_ = false;
  bool lost_round_with_lease_ = false;
  absl::Status store_full_;  // Why it could not finish by a put.
  std::optional<WorkerFailure> failure_;
  std::map<std::string, std::string> activity_;  // The keys that it would like to hold.

  Now started_;
  bool left_ = false;  // Its next Sync counts as a new start.
  std::uint64_t lineage_ = 0;
  bool outlived_record_ = false;  // It has yet to choose its run in the new one.
  std::int64_t run_ = 0;          // 0: it has yet to choose.
  absl::Status run_ended_;
  bool saw_a_seal_ = false;
  LostJob lost_;     // For its records, until it has a round again.
  LostJob if_lost_;  // What Recall said when its last session ended.

  absl::Status superseded_;
  bool has_held_name_ = false;
  Revision held_name_at_ = 0;  // Of its latest record. 0: none, or it has left since.
  Incarnation replaces_ = 0;
};

}  // namespace muster::rendezvous
