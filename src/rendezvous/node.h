// A Master as seen from the loop: what lasts from one round, and one lease, to the next.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>

#include "base/listeners.h"
#include "muster/master.h"
#include "rendezvous/ending.h"
#include "rendezvous/presence.h"
#include "rendezvous/seat.h"
#include "store/client.h"

namespace muster::rendezvous {

class Join;

// A round whose peers are still as stored: unpacking many would hold up the loop's heartbeats.
struct PackedRound {
  Round round{};
  std::shared_ptr<const KeyValue> roster{};  // Null after a rank-only sync.
};

// Made, used and destroyed on the loop. It outlives the Pendings of Sync and Leave.
class Node final : private Presence::Observer {
 public:
  // `options` has been through Normalize.
  Node(const core::Client& client, MasterOptions options,
       std::chrono::system_clock::time_point wall_now);
  ~Node() override;

  const core::Client& client() const { return client_; }
  const MasterOptions& options() const { return options_; }

  // The run that this node came to, until it leaves.
  RunId run() const { return {lineage_, run_}; }

  core::Pending Sync(SyncOptions options, Done<PackedRound> done);
  // On any thread.
  absl::StatusOr<Round> Unpack(const PackedRound& packed) const;
  core::Pending Leave(const CallOptions& call, Done<core::Nothing> done);

  // Never null; it has ended unless it is the present round's.
  absl::StatusOr<std::shared_ptr<Seat>> SeatOf(const Round& round) const;

  Session::State lease_state() const { return lease_state_; }
  // The handler must only queue its news.
  core::Pending OnLeaseChange(core::Listeners<Session::State>::Handler handler) {
    return lease_listeners_.Add(std::move(handler));
  }
  core::TimePoint lease_deadline() const { return lease_deadline_; }
  core::Pending OnRenewal(core::Client::RenewalHandler handler) {
    return renewals_.Add(std::move(handler));
  }

 private:
  friend class Join;

  void OnNews() override;
  void OnLeaseState(Session::State state) override;
  void OnLeaseDeadline(core::TimePoint at) override { renewals_.Notify(lease_deadline_ = at); }
  void OnCompletedUnrecorded(const State& sealed, const absl::Status& full) override;
  void OnBroken(const absl::Status& why) override;

  void Attend(const core::Client& in_crowd, const CallOptions& grant, bool wants_rosters);
  // Stops the heartbeats, and returns the lease that is left to revoke.
  LeaseId Depart(bool store_reset = false);
  // What this node could say of its job, if the record that it last saw turned out to be lost.
  LostJob Recall(bool store_reset) const;
  void WatchForFreeze();
  void FollowRun(const State& state);
  void TakeSeat(const std::shared_ptr<Seat>& seat);
  // The seat of a round that is still running, or null.
  std::shared_ptr<Seat> LiveSeat() const;
  void EndRound(Change change);
  void SeeToCandidacy();

  core::Client client_;
  core::Client persistent_;
  const MasterOptions options_;
  const Incarnation incarnation_;

  std::unique_ptr<Presence> presence_;
  Join* join_ = nullptr;
  std::map<std::int64_t, std::shared_ptr<Seat>> seats_;  // The last few, by generation.
  std::int64_t forgotten_ = 0;                           // The last one dropped from there.
  std::int64_t last_generation_ = 0;
  std::int64_t member_of_ = 0;  // The last round held with the present lease.

  std::uint64_t lineage_ = 0;
  StartTime start_;
  bool left_ = false;     // Its next Sync counts as a new start.
  std::int64_t run_ = 0;  // The one that this node came to. 0: a Join has yet to choose it.
  absl::Status run_ended_;
  absl::Status superseded_;
  bool has_held_name_ = false;
  Revision held_name_at_ = 0;  // Of its latest record. 0: none, or it has left since.
  Incarnation replaces_ = 0;

  LostJob lost_;     // For its records, until it has a round again.
  LostJob if_lost_;  // What Recall said when its last lease ended.
  bool was_frozen_ = false;
  core::Pending freeze_watch_;

  Session::State lease_state_ = Session::State::kLost;
  core::Listeners<Session::State> lease_listeners_;
  core::TimePoint lease_deadline_;
  core::Listeners<core::TimePoint> renewals_;
  core::Pending eviction_;    // Of the node that this one replaces.
  core::Pending revocation_;  // Of a lease that was given up in passing.
};

}  // namespace muster::rendezvous
