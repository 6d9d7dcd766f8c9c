#include "memory/engine.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "store/keys.h"

namespace muster::memory {
namespace {

// Roughly what the containers take for a key or a lease.
constexpr std::size_t kEntryBytes = 192;

// A key is held in the map, in its KeyValue and by its lease.
std::size_t Footprint(const std::string& key, const std::string& value) {
  return kEntryBytes + 3 * key.size() + value.size();
}

absl::Status NoSuchLease(LeaseId id) {
  return core::LeaseLostError(core::Describe(id) + " has expired, was revoked or never existed");
}

}  // namespace

Engine::Engine(core::Loop& loop, const MemoryStoreOptions& options, Revision first_revision)
    : loop_(loop),
      max_bytes_(options.max_bytes),
      epoch_(loop.Random() | 1),
      log_(options.history_bytes, first_revision) {}

ListResult Engine::Read(const KeyRange& range, const Query& query) const {
  OpResult found = Select(range, query);
  return {.kvs = std::move(found.kvs),
          .more = found.more,
          .revision = revision(),
          .count = found.count};
}

// Copies no more than RunQuery needs to see.
OpResult Engine::Select(const KeyRange& range, const Query& query) const {
  const bool in_key_order = query.sort_by == SortBy::kKey && query.order == Order::kAscending;
  const bool stop_early = query.limit > 0 && in_key_order && query.max_create_revision == 0;
  const bool values = !query.keys_only || query.sort_by == SortBy::kValue;
  std::vector<KeyValue> kvs;
  std::int64_t count = 0;
  for (const auto& [key, kv] : core::KeysIn(keys_, range)) {
    ++count;
    if (query.count_only || (stop_early && std::ssize(kvs) > query.limit)) continue;
    kvs.push_back({kv.key, values ? kv.value : std::string(), kv.create_revision, kv.mod_revision,
                   kv.version, kv.lease});
  }
  OpResult result = core::RunQuery(std::move(kvs), query);
  result.count = count;
  return result;
}

absl::StatusOr<TxnResult> Engine::Commit(const Txn& txn) {
  const std::size_t steps = std::max({txn.when.size(), txn.then.size(), txn.otherwise.size()});
  if (steps > kMaxSteps) {
    return absl::InvalidArgumentError(absl::StrCat(
        "too many operations in one transaction: ", steps, ", and the limit is ", kMaxSteps));
  }
  TxnResult result{.succeeded = core::Holds(keys_, txn.when)};
  const std::vector<Op>& ops = result.succeeded ? txn.then : txn.otherwise;
  if (absl::Status status = Admit(ops); !status.ok()) return status;
  std::vector<Event> events;
  result.results.reserve(ops.size());
  for (const Op& op : ops) result.results.push_back(Apply(op, events));
  if (!events.empty()) log_.Append(std::move(events));
  result.revision = revision();
  return result;
}

absl::Status Engine::Admit(const std::vector<Op>& ops) const {
  std::size_t added = 0;
  std::size_t freed = 0;
  std::size_t read = 0;
  for (const Op& op : ops) {
    // Or one short request could make 128 copies of the store.
    if (op.kind == Op::Kind::kRead && !op.query.count_only && ops.size() > 1) {
      for (const auto& [key, kv] : core::KeysIn(keys_, op.range)) read += Footprint(key, kv.value);
      if (read > max_bytes_) {
        return absl::ResourceExhaustedError(absl::StrCat(
            "the transaction reads more than the store's limit of ", max_bytes_, " bytes"));
      }
    }
    if (op.kind != Op::Kind::kPut) continue;
    if (op.lease != LeaseId::kNone && !leases_.contains(op.lease)) return NoSuchLease(op.lease);
    added += Footprint(op.range.first(), op.value);
    if (const auto old = keys_.find(op.range.first()); old != keys_.end()) {
      freed += Footprint(old->first, old->second.value);
    }
  }
  return CheckRoom(added, freed);
}

absl::Status Engine::CheckRoom(std::size_t added, std::size_t freed) const {
  if (bytes_ - freed + added <= max_bytes_) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the store is full: its limit is ", max_bytes_, " bytes"));
}

absl::Status Engine::Reserve(std::size_t bytes, std::size_t instead_of) {
  absl::Status room = CheckRoom(bytes, instead_of);
  if (room.ok()) bytes_ = bytes_ - instead_of + bytes;
  return room;
}

OpResult Engine::Apply(const Op& op, std::vector<Event>& events) {
  if (op.kind == Op::Kind::kRead) return Select(op.range, op.query);
  const Revision next_revision = revision() + 1;
  for (const auto& [key, kv] : core::KeysIn(keys_, op.range)) {
    bytes_ -= Footprint(key, kv.value);
    if (const auto live = leases_.find(kv.lease); live != leases_.end()) {
      live->second.keys.erase(key);
    }
    if (op.kind == Op::Kind::kDelete) {
      events.push_back({Event::Type::kDelete, {.key = key, .mod_revision = next_revision}});
    }
  }
  OpResult result = core::RunOp(keys_, op, next_revision);
  if (op.kind == Op::Kind::kPut) {
    const std::string& key = op.range.first();
    bytes_ += Footprint(key, op.value);
    if (op.lease != LeaseId::kNone) leases_[op.lease].keys.insert(key);
    events.push_back({Event::Type::kPut, keys_.find(key)->second});
  }
  return result;
}

absl::StatusOr<Lease> Engine::Grant(Lease wanted) {
  if (leases_.contains(wanted.id)) {
    return absl::AlreadyExistsError(core::Describe(wanted.id) + " already exists");
  }
  if (absl::Status room = Reserve(kEntryBytes); !room.ok()) return room;
  LiveLease& live = leases_[wanted.id];
  live.lease = wanted;
  Prolong(live);
  return wanted;
}

void Engine::Prolong(LiveLease& live) {
  live.ends = core::Later(loop_.Now(), live.lease.ttl);
  live.expiry = loop_.At(live.ends, [this, &live] { Expire(live); });
}

// A timer that is very late means that this process stood still, and could take no refresh. The
// holder then gets one more chance.
void Engine::Expire(LiveLease& live) {
  constexpr Duration kVeryLate{1'000};
  constexpr Duration kLongestReprieve{10'000};
  const LeaseId id = live.lease.id;
  if (core::Elapsed(live.ends, loop_.Now()) < kVeryLate) return Revoke(id).IgnoreError();
  live.ends = core::Later(loop_.Now(), std::min<Duration>(live.lease.ttl, kLongestReprieve));
  live.expiry = loop_.At(live.ends, [this, id] { Revoke(id).IgnoreError(); });
}

absl::StatusOr<Lease> Engine::Refresh(LeaseId id) {
  const auto live = leases_.find(id);
  if (live == leases_.end()) return NoSuchLease(id);
  Prolong(live->second);
  return live->second.lease;
}

absl::StatusOr<core::Nothing> Engine::Revoke(LeaseId id) {
  const auto ended = leases_.extract(id);
  if (ended.empty()) return NoSuchLease(id);
  Release(kEntryBytes);
  std::vector<Event> events;
  for (const std::string& key : ended.mapped().keys) Apply(Op::Delete(KeyRange::Key(key)), events);
  if (!events.empty()) log_.Append(std::move(events));
  return core::Nothing{};
}

absl::StatusOr<LeaseInfo> Engine::TimeToLive(LeaseId id, bool keys) const {
  const auto found = leases_.find(id);
  if (found == leases_.end()) return NoSuchLease(id);
  const LiveLease& live = found->second;
  const Duration left = std::max(core::Elapsed(loop_.Now(), live.ends), Duration::zero());
  LeaseInfo info{.lease = live.lease,
                 .remaining = std::chrono::duration_cast<std::chrono::seconds>(left)};
  if (keys) info.keys.assign(live.keys.begin(), live.keys.end());
  return info;
}

void Engine::Reset() {
  epoch_ = loop_.Random() | 1;
  keys_.clear();
  leases_.clear();
  bytes_ = 0;
  log_.Restart();
}

}  // namespace muster::memory
