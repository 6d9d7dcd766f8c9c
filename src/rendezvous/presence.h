// A node's hold on a job, for the life of one lease: its heartbeats, its view of the board, and
// its turn in the chair.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "rendezvous/board.h"
#include "rendezvous/chair.h"
#include "store/client.h"
#include "store/resuming_watch.h"

namespace muster::rendezvous {

class Presence {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    // The lease has come, the watch stands, or the board has moved on by one revision. These three
    // may not destroy the Presence.
    virtual void OnNews() = 0;
    virtual void OnLeaseState(Session::State state) = 0;
    virtual void OnLeaseDeadline(core::TimePoint deadline) = 0;
    // The run of `sealed` has completed, but the store is too full to say so. OnBroken follows.
    virtual void OnCompletedUnrecorded(const State& sealed, const absl::Status& full) = 0;
    // The last call, which may. IsLeaseLost, IsStoreReset, IsSuperseded or a permanent error.
    virtual void OnBroken(const absl::Status& why) = 0;
  };

  // This node's record in the store.
  struct Entry {
    Revision revision = 0;
    std::int64_t run = 0;
    std::int64_t generation = 0;
    std::int64_t ticket = 0;  // Its place in the line for the chair, from 1.
  };

  struct Plan {
    CallOptions grant{};  // Limits the request for the lease.
    bool wants_rosters = false;
    bool board_follows = false;  // The node will read the board itself, with its first write.
  };

  // Neither client gives up. Only the lease is asked for `in_crowd`: the rest outlives the join,
  // and the whole job may wait for it.
  Presence(const core::Client& client, const core::Client& in_crowd, const MasterOptions& options,
           Incarnation incarnation, const Plan& plan, Observer& observer);

  bool ready() const { return lease_ != LeaseId::kNone && board_.revision != 0 && !ending_; }
  bool ending() const { return static_cast<bool>(ending_); }
  LeaseId lease() const { return lease_; }
  const Board& board() const { return board_; }
  const Entry& entry() const { return entry_; }
  // How many nodes hold a lease, if this one is the chair. Else 0.
  int nodes() const { return chair_ ? chair_->nodes() : 0; }
  void set_entry(const Entry& entry) { entry_ = entry; }

  // With board_follows: the lease has come and the watch stands, so a read would now miss nothing.
  bool awaits_board() const {
    return lease_ != LeaseId::kNone && !ending_ && watch_ && watch_->awaits_snapshot();
  }
  // What was read since then. OnNews follows at once.
  void TakeBoard(ListResult board);

  // Whether to take the chair when it is vacant.
  void Stand(bool stand);
  // Reports that a request has failed for good. OnBroken follows.
  void Break(const absl::Status& why);

 private:
  void OnGranted(const absl::StatusOr<core::GrantedLease>& granted);
  void OnUpdate(absl::StatusOr<WatchUpdate> update);
  absl::Status Apply(Board& board, KeyValue kv, bool deleted) const;
  // Returns false if that broke the Presence.
  bool Adopt(Board board, const absl::Status& status);
  void SeeToChair();
  void Claim();
  void OnClaimRefused(const absl::Status& full);
  absl::Status Diagnose(const absl::Status& lost, std::uint64_t lineage,
                        const TxnResult& found) const;

  core::Client client_;
  const MasterOptions& options_;
  const Incarnation incarnation_;
  Observer& observer_;

  LeaseId lease_ = LeaseId::kNone;
  Board board_;
  Entry entry_;
  bool standing_ = false;
  std::unique_ptr<Chair> chair_;
  Revision chair_revision_ = 0;

  core::Pending heartbeat_;
  std::optional<core::ResumingWatch> watch_;
  core::Pending claim_;
  core::Pending ending_;
};

}  // namespace muster::rendezvous
