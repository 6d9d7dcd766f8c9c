// One SyncPeers: asks for a place until a round has one, or withdraws.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/loop.h"
#include "muster/master.h"
#include "rendezvous/node.h"
#include "rendezvous/progress_feed.h"

namespace muster::rendezvous {

// `options.on_progress` is called on the loop, and must only queue its news.
class Join {
 public:
  Join(Node& node, SyncOptions options, Done<PackedRound> done);
  Join(const Join&) = delete;
  Join& operator=(const Join&) = delete;
  ~Join();

  // Its record is in the store, and it has no seat yet.
  bool waiting() const { return applied_ && node_.run_ != 0 && seat_ == nullptr && !closing_; }

  void OnNews();
  // The node has lost its lease, and needs another.
  void StartOver();
  // Withdraws, and then fails.
  void Fail(const absl::Status& why);
  // Fails, where the node has withdrawn already.
  void Abandon(const absl::Status& why);

 private:
  Presence& presence() const { return *node_.presence_; }

  void Advance();
  // Decides whether the run on the board is this node's, or the next. It may take requests.
  void ChooseRun();
  void RecordEndOf(const State& sealed);
  void TakeRun(std::int64_t run);
  MemberRecord RecordFor(std::int64_t run, std::int64_t generation) const;
  Txn PutRecord(const std::string& value, Revision expected) const;
  // Whether an attempt whose reply was lost put `kv` there.
  bool IsOwn(const KeyValue& kv, const std::string& value) const;
  void ApplyUnseen();
  void Apply(Revision expected, LeaseId evicted);
  void OnApplied(const MemberRecord& record, const std::string& value, LeaseId evicted,
                 const TxnResult& result);
  void Enter(const MemberRecord& record, Revision revision, const TxnResult& result);
  void Sit(const State& sealed, int rank, int size);
  void FetchRoster(std::int64_t generation);
  void OnRoster(const std::shared_ptr<const KeyValue>& kv);
  void Confirm(const std::shared_ptr<const KeyValue>& kv, const Roster& roster, int rank);
  void Succeed(std::shared_ptr<const KeyValue> roster);

  void ReportProgress();
  void OnInterrupt(const absl::Status& why);
  void Withdraw(const absl::Status& why, Duration limit);
  void Close();
  void Finish(absl::StatusOr<PackedRound> result);

  Node& node_;
  const SyncOptions options_;
  const core::Client in_crowd_;  // For what all nodes send at once. It never gives up.
  Done<PackedRound> done_;

  bool applied_ = false;
  bool passed_over_ = false;  // The round that the record asks for was sealed without it.
  bool ask_again_ = false;    // ApplyUnseen's reply could not be used.
  bool closing_ = false;
  Revision stale_state_ = 0;  // The store has moved on from this state, and the board will follow.
  LeaseId mark_lease_ = LeaseId::kNone;  // For the mark on a name that it takes.
  std::vector<State> states_;            // Those seen since the record was sent, in order.
  std::shared_ptr<Seat> seat_;
  std::optional<ProgressFeed> progress_;

  core::Pending interrupt_;
  core::Pending request_;
};

}  // namespace muster::rendezvous
