#include "rendezvous/protocol/job_view.h"

#include <utility>

#include "rendezvous/format/keys.h"

namespace muster::rendezvous {

absl::Status JobView::Apply(const core::View& keys, KeyValue kv, bool deleted) {
  if (kv.key == kStateKey) {
    absl::StatusOr<State> decoded = deleted ? State() : Decode<State>(keys, kv);
    if (!decoded.ok()) return decoded.status();
    state = *std::move(decoded);
  } else if (kv.key == kRefusalsKey) {
    absl::StatusOr<Refusals> decoded = deleted ? Refusals() : Decode<Refusals>(keys, kv);
    if (!decoded.ok()) return decoded.status();
    refusals = *std::move(decoded);
    std::erase_if(refusals, [&](const Refusal& refusal) {
      for (int i = 0; i < refusal.records.size(); ++i) {
        if (!CanName(kv.mod_revision, refusal.records.at(i))) return true;
      }
      return false;
    });
  } else if (kv.key == kCoordinatorKey) {
    coordinator_revision = deleted ? 0 : kv.mod_revision;
    coordinator_lease = deleted ? LeaseId::kNone : kv.lease;
    // Anything else there would be waited on for good.
    if (!deleted) return Decode<Note>(keys, kv).status();
  } else if (kv.key == kUnfinishedKey) {
    unfinished = !deleted;
  } else if (kv.key.starts_with(kReplacedPrefix)) {
    replaced.erase(kv.key);
    if (!deleted && kv.key == ReplacedKey(kv.lease)) replaced.insert(kv.key);
  } else if (kv.key.starts_with(kAsidePrefix)) {
    const auto name = Unescape(std::string_view(kv.key).substr(kAsidePrefix.size()));
    if (name && deleted) aside.erase(*name);
    if (name && !deleted)
      aside[*name] = Decode<Note>(keys, kv).value_or(Note()).message == kDrained;
  } else if (kv.key.starts_with(kActivityPrefix)) {
    activity.erase(kv.key);
    if (!deleted) activity.emplace(kv.key, kv);
  } else if (kv.key.starts_with(kRostersPrefix) && !deleted) {
    roster = std::make_shared<const KeyValue>(std::move(kv));
  }
  return absl::OkStatus();
}

void JobView::Settle() {
  if (state.phase != Phase::kSealed || !state.has_unfinished_key || unfinished) return;
  state.phase = Phase::kCompleted;
  state.cause = {.kind = Cause::Kind::kEnded};
  state.completed_by_delete = true;
}

std::vector<WorkerActivity> JobView::ActivityOfRound() const {
  std::vector<WorkerActivity> all;
  for (const auto& [key, kv] : activity) {
    absl::StatusOr<WorkerActivity> one = Decode<WorkerActivity>({}, kv);
    if (one.ok() && one->generation == state.generation && state.phase == Phase::kSealed &&
        key == ActivityKey(one->kind)) {
      all.push_back(*std::move(one));
    }
  }
  return all;
}

Op ReadState() { return Op::Read(KeyRange::Prefix(kViewPrefix)); }

absl::StatusOr<State> StateIn(const core::View& keys, const OpResult& read) {
  JobView view;
  for (const KeyValue& kv : read.kvs) {
    if (kv.key != kStateKey && kv.key != kUnfinishedKey) continue;
    if (absl::Status fault = view.Apply(keys, kv, false); !fault.ok()) return fault;
  }
  view.Settle();
  return std::move(view.state);
}

}  // namespace muster::rendezvous
