// The one node that watches all the others, and acts for the job. It alone pays for the job's size.
// It keeps nothing that a successor cannot read, and each of its writes is guarded by its own key
// and by the state that it saw. docs/architecture.md has the diagram.
#pragma once

#include "muster/watch.h"
#include "rendezvous/protocol/decision.h"
#include "rendezvous/protocol/machine.h"

namespace muster::rendezvous {

namespace event {
struct MembersChanged {
  WatchUpdate update;
};
}  // namespace event

namespace action {
struct KeepJobAlive {  // Refreshes this lease from now on, and no other.
  LeaseId lease;
};
struct Resign {  // The last action.
  absl::Status why;
};
}  // namespace action

using CoordinatorAction =
    std::variant<action::Ask, action::Cancel, action::KeepJobAlive, action::Resign>;

class CoordinatorMachine : private Machine<CoordinatorAction> {
 public:
  using Event = std::variant<JobView, event::MembersChanged, event::Answer>;

  struct Config {
    MasterOptions options{};
    core::View keys{};
    Revision claimed = 0;       // Of this node's kCoordinatorKey.
    Revision joined = 0;        // Of its record.
    std::uint64_t lineage = 1;  // Random, for a job that has no record yet.
    std::size_t max_request_bytes = 0;
  };

  explicit CoordinatorMachine(Config config) : config_(std::move(config)) {}

  std::vector<CoordinatorAction> Step(Event event, Now now);

  int nodes() const { return static_cast<int>(table_.members.size()); }
  // Granted for the job's record, which has not been moved to it.
  LeaseId unused_lease() const { return new_lease_; }

 private:
  void On(JobView view);
  void On(const event::MembersChanged& changed);
  void On(event::Answer answer);

  void DecideSoon();
  void DecideNow();
  void Carry(const decision::Wait& wait);
  void Carry(const decision::Hold& hold);
  void Carry(const decision::Open& open);
  void Carry(const decision::Refuse& refuse);
  void Carry(const decision::Settle& settle);
  void Carry(const decision::Seal& seal);
  void Carry(const decision::Reopen& reopen);
  void Carry(const decision::End& end);
  void WriteSeal(std::string roster);
  void Refuse(const absl::Status& error, std::vector<Revision> records);
  Txn Guarded(Txn txn) const;
  void Write(Request request);
  // If there is none yet, it is asked for, and the decision is made again.
  bool HasNewLease();
  void WriteProgress();
  void RetireOldLease();
  Refusals LiveRefusals() const;

  Config config_;
  JobView view_;
  MemberTable table_;
  std::int64_t last_round_generation_ = 0;
  RanksByName last_round_;
  std::vector<std::string> last_topology_;
  absl::Status last_round_error_;

  TimePoint since_{};  // When it first saw the present generation and phase.
  Duration held_{}, hold_step_{};
  TimePoint hold_due_{};
  // Whether a write applies or its guard fails, the view changes. Until then there is no news.
  Revision acted_at_ = 0;
  TimePoint not_before_{}, decide_at_{};
  Txn seal_;  // While its roster is being packed.
  State sealing_;

  JoinProgress progress_;
  bool progress_stale_ = false;
  LeaseId new_lease_ = LeaseId::kNone;
  LeaseId old_lease_ = LeaseId::kNone;  // Of the retention before.
  std::int64_t old_lease_until_ = 0;    // It holds the rosters of the generations below this.
};

}  // namespace muster::rendezvous
