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

// As etcd counts: a nested transaction has only what its parent left over.
std::size_t StepsOf(const Txn& txn) {
  std::size_t nested = 0;
  for (const auto* branch : {&txn.then, &txn.otherwise}) {
    for (const Op& op : *branch) nested = std::max(nested, op.txn ? StepsOf(*op.txn) : 0);
  }
  return std::max({txn.when.size(), txn.then.size(), txn.otherwise.size()}) + nested;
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

absl::StatusOr<ListResult> Engine::Read(const KeyRange& range, const Query& query,
                                        Revision revision) const {
  if (revision == 0) revision = log_.revision();
  const absl::StatusOr<EventLog::Past> past = log_.Before(range, revision);
  if (!past.ok()) return past.status();
  OpResult found = Select(range, query, *past);
  return ListResult{std::move(found.kvs), found.more, revision, found.count};
}

// Copies no more than RunQuery needs to see.
OpResult Engine::Select(const KeyRange& range, const Query& query,
                        const EventLog::Past& past) const {
  const bool in_key_order = query.sort_by == SortBy::kKey && query.order == Order::kAscending;
  const bool stop_early = query.limit > 0 && in_key_order && !core::HasFilter(query);
  const bool values = !query.keys_only || query.sort_by == SortBy::kValue;
  std::vector<KeyValue> kvs;
  std::int64_t count = 0;
  const auto take = [&](const KeyValue* kv) {
    if (kv == nullptr) return;
    ++count;
    if (query.count_only || (stop_early && std::ssize(kvs) > query.limit)) return;
    // Keys only means no lease, as from etcd 3.7 on, so that code which works here works there.
    kvs.push_back({kv->key, values ? kv->value : std::string(), kv->create_revision,
                   kv->mod_revision, kv->version, query.keys_only ? LeaseId::kNone : kv->lease});
  };
  auto old = past.begin();
  for (const auto& [key, kv] : core::KeysIn(keys_, range)) {
    for (; old != past.end() && old->first < key; ++old) take(old->second);
    if (old == past.end() || old->first != key) take(&kv);
  }
  for (; old != past.end(); ++old) take(old->second);
  OpResult result = core::RunQuery(std::move(kvs), query);
  result.count = count;
  return result;
}

absl::StatusOr<TxnResult> Engine::Commit(const Txn& txn) {
  if (const std::size_t steps = StepsOf(txn); steps > kMaxSteps) {
    return absl::InvalidArgumentError(absl::StrCat(
        "too many operations in one transaction: ", steps, ", and the limit is ", kMaxSteps));
  }
  TxnResult result{.succeeded = core::Holds(keys_, txn.when)};
  const std::vector<core::Step> steps =
      core::ChooseSteps(keys_, result.succeeded ? txn.then : txn.otherwise, result.results);
  if (absl::Status status = Admit(steps); !status.ok()) return status;
  std::vector<Event> events;
  for (const core::Step& step : steps) *step.result = Apply(*step.op, events);
  if (!events.empty()) log_.Append(std::move(events));
  result.revision = revision();
  return result;
}

absl::Status Engine::Admit(const std::vector<core::Step>& steps) const {
  std::size_t added = 0;
  std::size_t freed = 0;
  std::size_t read = 0;
  for (const core::Step& step : steps) {
    const Op& op = *step.op;
    // Or one short request could make 128 copies of the store.
    if (op.kind == Op::Kind::kRead && !op.query.count_only && steps.size() > 1) {
      for (const auto& [key, kv] : core::KeysIn(keys_, op.range)) read += Footprint(key, kv.value);
      if (read > max_bytes_) {
        return absl::ResourceExhaustedError(absl::StrCat(
            "the transaction reads more than the store's limit of ", max_bytes_, " bytes"));
      }
    }
    if (op.kind != Op::Kind::kPut) continue;
    const auto old = keys_.find(op.range.first());
    const bool exists = old != keys_.end();
    if (!exists && (op.ignore_value || op.ignore_lease)) return core::NothingToKeepError();
    if (op.lease != LeaseId::kNone && !leases_.contains(op.lease)) return NoSuchLease(op.lease);
    if (op.ignore_value) continue;
    added += Footprint(op.range.first(), op.value);
    if (exists) freed += Footprint(old->first, old->second.value);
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
  const Revision next = revision() + 1;
  if (op.kind == Op::Kind::kDelete) {
    OpResult result =
        core::RunOp(keys_, {.kind = op.kind, .range = op.range, .previous = true}, next);
    std::vector<KeyValue> deleted = std::exchange(result.kvs, {});
    if (op.previous) result.kvs = deleted;
    for (KeyValue& kv : deleted) {
      Unlist(kv);
      KeyValue tombstone{.key = kv.key, .mod_revision = next};
      events.push_back({Event::Type::kDelete, std::move(tombstone), std::move(kv)});
    }
    return result;
  }
  Event& event = events.emplace_back();
  const std::string& key = op.range.first();
  if (const auto old = keys_.find(key); old != keys_.end())
    Unlist(event.previous.emplace(old->second));
  OpResult result = core::RunOp(keys_, op, next);
  event.kv = keys_.find(key)->second;
  bytes_ += Footprint(key, event.kv.value);
  if (event.kv.lease != LeaseId::kNone) leases_[event.kv.lease].keys.insert(key);
  return result;
}

void Engine::Unlist(const KeyValue& kv) {
  bytes_ -= Footprint(kv.key, kv.value);
  if (const auto live = leases_.find(kv.lease); live != leases_.end())
    live->second.keys.erase(kv.key);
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

std::vector<LeaseId> Engine::Leases() const {
  std::vector<LeaseId> ids;
  ids.reserve(leases_.size());
  for (const auto& [id, live] : leases_) ids.push_back(id);
  return ids;
}

void Engine::Reset() {
  epoch_ = loop_.Random() | 1;
  keys_.clear();
  leases_.clear();
  bytes_ = 0;
  log_.Restart();
}

}  // namespace muster::memory
