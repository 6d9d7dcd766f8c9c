// The one node that watches all the others, and acts for the job. It alone pays for the job's size.
#pragma once

#include <optional>

#include "absl/functional/any_invocable.h"
#include "rendezvous/board.h"
#include "rendezvous/decision.h"
#include "rendezvous/floor.h"
#include "store/client.h"

namespace muster::rendezvous {

// It keeps nothing that a successor cannot read, and each of its writes is guarded by its own key
// and by the state that it saw.
class Chair {
 public:
  using FailureHandler = absl::AnyInvocable<void(const absl::Status&)>;

  // `lease` and `joined` are those of this node's record. If the chair is vacant, the first write
  // takes it. `on_failure` may not destroy the Chair.
  Chair(const core::Client& client, const MasterOptions& options, const Board& board, LeaseId lease,
        Revision joined, FailureHandler on_failure);
  Chair(const Chair&) = delete;
  Chair& operator=(const Chair&) = delete;
  ~Chair();

  void OnBoard();
  int nodes() const { return static_cast<int>(floor_.members.size()); }

 private:
  void OnFloor(absl::StatusOr<WatchUpdate> update);
  void Schedule();
  void Evaluate();
  Decision DecideAt(const State& state) const;
  void LoadLastRound();
  void KeepRecordAlive();
  void Fail(const absl::Status& why);

  void Do(const decision::Wait& wait);
  void Do(const decision::Hold& hold);
  void Do(const decision::Open& open);
  void Do(const decision::Refuse& refuse);
  void Do(const decision::Seal& seal);
  void Do(const decision::Reopen& reopen);
  void Do(const decision::End& end);
  // ResourceExhausted if the roster is too large.
  absl::StatusOr<Txn> SealOf(const State& from, const decision::Seal& seal) const;
  // Whether `spare_lease_` is there. If not, it is asked for, and the decision is made again.
  bool HasSpareLease();
  void RevokeOldLease();
  void Write(Txn txn);
  void WriteAttendance();
  Refusals LiveRefusals() const;

  core::Client client_;
  const MasterOptions& options_;
  const Board& board_;
  const LeaseId lease_;
  const Revision joined_;
  FailureHandler on_failure_;

  Floor floor_;
  core::TimePoint floor_read_;
  Revision state_seen_ = -1;
  core::TimePoint since_;
  Duration held_{};
  bool completed_ = false;
  std::int64_t last_round_generation_ = -1;
  RanksByName last_round_;
  absl::Status last_round_error_;
  Attendance attendance_;
  bool attendance_stale_ = false;
  LeaseId kept_lease_ = LeaseId::kNone;
  LeaseId spare_lease_ = LeaseId::kNone;  // Granted for a retention that is yet to apply.
  bool spare_sent_ = false;               // A write may put keys on it.
  LeaseId old_lease_ = LeaseId::kNone;    // Of the retention before.
  std::int64_t old_lease_until_ = 0;      // It holds the rosters of the generations below this.
  // Whether a write applies or its guard fails, the board changes. Until then there is no news.
  Revision acted_at_ = 0;
  core::TimePoint next_evaluation_;

  core::Pending watch_;
  core::Pending evaluation_;
  core::Pending alarm_;
  core::Pending holding_;
  core::Pending request_;
  core::Pending report_;
  core::Pending keep_alive_;
  core::Pending revocation_;
};

}  // namespace muster::rendezvous
