// The in-memory store itself: keys, transactions and leases, with etcd's meaning and limits.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "io/loop.h"
#include "memory/event_log.h"
#include "muster/memory_store.h"
#include "store/backend.h"
#include "store/txn.h"

namespace muster::memory {

inline constexpr std::size_t kMaxSteps = 128;
inline constexpr std::size_t kMaxRequestBytes = std::size_t{1536} << 10;

// It lives on one loop, and answers at once. A call that fails changes nothing.
class Engine {
 public:
  Engine(core::Loop& loop, const MemoryStoreOptions& options, Revision first_revision = 1);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  core::Epoch epoch() const { return epoch_; }
  Revision revision() const { return log_.revision(); }
  EventLog& log() { return log_; }
  bool HasLease(LeaseId id) const { return leases_.contains(id); }

  // At a past `revision` for as long as the log reaches back that far, and then IsCompacted.
  absl::StatusOr<ListResult> Read(const KeyRange& range, const Query& query,
                                  Revision revision = 0) const;
  // `txn` has passed CheckTxn.
  absl::StatusOr<TxnResult> Commit(const Txn& txn);

  absl::StatusOr<Lease> Grant(Lease wanted);
  absl::StatusOr<Lease> Refresh(LeaseId id);
  absl::StatusOr<core::Nothing> Revoke(LeaseId id);
  absl::StatusOr<LeaseInfo> TimeToLive(LeaseId id, bool keys) const;
  std::vector<LeaseId> Leases() const;

  // Counts data that is kept elsewhere against the same limit, or fails if it does not fit.
  absl::Status Reserve(std::size_t bytes, std::size_t instead_of = 0);
  void Release(std::size_t bytes) { bytes_ -= bytes; }

  // Starts a new, empty life.
  void Reset();

 private:
  struct LiveLease {
    Lease lease{};
    core::TimePoint ends{};
    std::set<std::string> keys{};
    core::Pending expiry{};
  };

  OpResult Select(const KeyRange& range, const Query& query, const EventLog::Past& past = {}) const;
  absl::Status Admit(const std::vector<core::Step>& steps) const;
  absl::Status CheckRoom(std::size_t added, std::size_t freed) const;
  OpResult Apply(const Op& op, std::vector<Event>& events);
  void Unlist(const KeyValue& kv);
  void Prolong(LiveLease& live);
  void Expire(LiveLease& live);

  core::Loop& loop_;
  std::size_t max_bytes_;
  core::Epoch epoch_;
  core::KeyMap keys_;
  std::map<LeaseId, LiveLease> leases_;
  std::size_t bytes_ = 0;
  EventLog log_;
};

}  // namespace muster::memory
