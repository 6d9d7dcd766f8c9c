// The few keys of a job that every node watches.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "muster/kv.h"
#include "rendezvous/format/records.h"

namespace muster::rendezvous {

using AsideNodes = std::map<std::string, bool>;  // By name: whether it was drained.

struct JobView {
  // Takes in one key, or its deletion. Call Settle once a whole revision is in.
  absl::Status Apply(const core::View& keys, KeyValue kv, bool deleted);
  void Settle();
  std::vector<WorkerActivity> ActivityOfRound() const;

  State state{};
  Refusals refusals{};
  Revision coordinator_revision = 0;  // 0: there is no coordinator.
  LeaseId coordinator_lease = LeaseId::kNone;
  bool unfinished = false;                   // kUnfinishedKey is there.
  std::shared_ptr<const KeyValue> roster{};  // The latest that came by the watch, if any did.
  std::set<std::string> replaced{};          // The keys under kReplacedPrefix.
  AsideNodes aside{};
  std::map<std::string, KeyValue> activity{};  // By key.
  Revision revision = 0;                       // 0: not read yet.
};

// A read of the job's state, and the state that it found. No other record can make it fail.
Op ReadState();
absl::StatusOr<State> StateIn(const core::View& keys, const OpResult& read);

}  // namespace muster::rendezvous
