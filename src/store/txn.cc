#include "store/txn.h"

#include <algorithm>
#include <compare>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "store/keys.h"

namespace muster {

Condition Condition::Absent(std::string_view key) { return CreatedAt(key, 0); }

Condition Condition::Present(std::string_view key) {
  return {.range = KeyRange::Key(key), .field = Field::kVersion, .relation = Relation::kGreater};
}

Condition Condition::ValueIs(std::string_view key, std::string_view value) {
  return {.range = KeyRange::Key(key), .field = Field::kValue, .value = std::string(value)};
}

Condition Condition::CreatedAt(std::string_view key, Revision revision) {
  return {.range = KeyRange::Key(key), .field = Field::kCreateRevision, .number = revision};
}

Condition Condition::ModifiedAt(std::string_view key, Revision revision) {
  return {.range = KeyRange::Key(key), .field = Field::kModRevision, .number = revision};
}

Op Op::Read(KeyRange range, const Query& query) {
  return {.kind = Kind::kRead, .range = std::move(range), .query = query};
}

Op Op::Put(std::string_view key, std::string_view value, LeaseId lease) {
  return {
      .kind = Kind::kPut, .range = KeyRange::Key(key), .value = std::string(value), .lease = lease};
}

Op Op::Delete(KeyRange range) { return {.kind = Kind::kDelete, .range = std::move(range)}; }

namespace core {
namespace {

absl::Status CheckBranch(const std::vector<Op>& ops) {
  std::set<std::string_view> puts;
  for (const Op& op : ops) {
    if (absl::Status status = CheckRead(op.range, op.query); !status.ok()) return status;
    if (op.kind != Op::Kind::kPut) {
      if (op.value.empty() && op.lease == LeaseId::kNone) continue;
      return absl::InvalidArgumentError("a step on " + Describe(op.range) +
                                        " has a value or a lease, but is not a put");
    }
    if (!IsSingleKey(op.range)) {
      return absl::InvalidArgumentError("a put takes one key, not " + Describe(op.range));
    }
    if (!puts.insert(op.range.first()).second) {
      return absl::InvalidArgumentError("one branch puts " + Describe(op.range) + " twice");
    }
  }
  for (const Op& op : ops) {
    if (op.kind != Op::Kind::kDelete) continue;
    const auto put = puts.lower_bound(op.range.first());
    if (put != puts.end() && op.range.Contains(*put)) {
      return absl::InvalidArgumentError("one branch both puts and deletes " + Quote(*put));
    }
  }
  return absl::OkStatus();
}

std::size_t PayloadBytes(const Txn& txn) {
  std::size_t bytes = 0;
  for (const Condition& test : txn.when) bytes += test.range.first().size() + test.value.size();
  for (const auto* branch : {&txn.then, &txn.otherwise}) {
    for (const Op& op : *branch) bytes += op.range.first().size() + op.value.size();
  }
  return bytes;
}

std::strong_ordering Compare(const KeyValue& kv, const Condition& condition) {
  using Field = Condition::Field;
  if (condition.field == Field::kVersion) return kv.version <=> condition.number;
  if (condition.field == Field::kCreateRevision) return kv.create_revision <=> condition.number;
  if (condition.field == Field::kModRevision) return kv.mod_revision <=> condition.number;
  return kv.value <=> condition.value;
}

bool Satisfies(const KeyValue& kv, const Condition& condition) {
  const std::strong_ordering order = Compare(kv, condition);
  if (condition.relation == Condition::Relation::kLess) return std::is_lt(order);
  if (condition.relation == Condition::Relation::kGreater) return std::is_gt(order);
  return std::is_eq(order) != (condition.relation == Condition::Relation::kNotEqual);
}

bool SortsBefore(const KeyValue& a, const KeyValue& b, SortBy field) {
  if (field == SortBy::kCreateRevision) return a.create_revision < b.create_revision;
  if (field == SortBy::kModRevision) return a.mod_revision < b.mod_revision;
  if (field == SortBy::kVersion) return a.version < b.version;
  return field == SortBy::kValue ? a.value < b.value : a.key < b.key;
}

}  // namespace

bool HasWrites(const std::vector<Op>& ops) {
  return std::any_of(ops.begin(), ops.end(),
                     [](const Op& op) { return op.kind != Op::Kind::kRead; });
}

bool HasWrites(const Txn& txn) { return HasWrites(txn.then) || HasWrites(txn.otherwise); }

absl::Status CheckRead(const KeyRange& range, const Query& query) {
  if (range.first().empty() && IsSingleKey(range)) {
    return absl::InvalidArgumentError("the key is empty");
  }
  if (query.limit < 0 || query.max_create_revision < 0) {
    return absl::InvalidArgumentError("a limit cannot be negative");
  }
  return absl::OkStatus();
}

absl::Status CheckTxn(const Txn& txn, std::size_t max_bytes) {
  if (const std::size_t bytes = PayloadBytes(txn); bytes > max_bytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the request is too large: ", bytes, " bytes, and the limit is ", max_bytes));
  }
  for (const Condition& condition : txn.when) {
    if (absl::Status status = CheckRead(condition.range, {}); !status.ok()) return status;
    const bool by_value = condition.field == Condition::Field::kValue;
    if (by_value ? condition.number != 0 : !condition.value.empty()) {
      return absl::InvalidArgumentError("a condition on " + Describe(condition.range) +
                                        " must use `value` with kValue, and otherwise `number`");
    }
  }
  if (absl::Status status = CheckBranch(txn.then); !status.ok()) return status;
  return CheckBranch(txn.otherwise);
}

OpResult RunQuery(std::vector<KeyValue> kvs, const Query& query) {
  OpResult result{.count = std::ssize(kvs)};
  if (query.count_only) return result;
  if (query.max_create_revision > 0) {
    std::erase_if(
        kvs, [&](const KeyValue& kv) { return kv.create_revision > query.max_create_revision; });
  }
  const bool ascending = query.order == Order::kAscending;
  if (query.sort_by != SortBy::kKey || !ascending) {
    std::stable_sort(kvs.begin(), kvs.end(), [&](const KeyValue& a, const KeyValue& b) {
      return SortsBefore(ascending ? a : b, ascending ? b : a, query.sort_by);
    });
  }
  if (query.limit > 0 && std::ssize(kvs) > query.limit) {
    kvs.resize(static_cast<std::size_t>(query.limit));
    result.more = true;
  }
  if (query.keys_only) {
    for (KeyValue& kv : kvs) kv.value = std::string();
  }
  result.kvs = std::move(kvs);
  return result;
}

KeysIn::KeysIn(const KeyMap& keys, const KeyRange& range)
    : first(keys.lower_bound(range.first())), limit(IsEmpty(range) ? first : keys.end()) {
  if (const auto& end = range.limit(); end && first != limit) limit = keys.lower_bound(*end);
}

bool Holds(const KeyMap& keys, const std::vector<Condition>& conditions) {
  return std::all_of(conditions.begin(), conditions.end(), [&](const Condition& test) {
    const auto [first, limit] = KeysIn(keys, test.range);
    if (first == limit) return test.field != Condition::Field::kValue && Satisfies({}, test);
    return std::all_of(first, limit, [&](const auto& key) { return Satisfies(key.second, test); });
  });
}

OpResult RunOp(KeyMap& keys, const Op& op, Revision revision) {
  OpResult result;
  auto next = keys.lower_bound(op.range.first());
  const auto in_range = [&] { return next != keys.end() && op.range.Contains(next->first); };
  switch (op.kind) {
    case Op::Kind::kRead:
      for (; in_range(); ++next) result.kvs.push_back(next->second);
      return RunQuery(std::move(result.kvs), op.query);
    case Op::Kind::kDelete:
      for (; in_range(); next = keys.erase(next)) {
        ++result.deleted;
        if (op.previous) result.kvs.push_back(std::move(next->second));
      }
      break;
    case Op::Kind::kPut: {
      if (!in_range()) {
        const std::string& key = op.range.first();
        next = keys.emplace_hint(next, key, KeyValue{.key = key, .create_revision = revision});
      } else if (op.previous) {
        result.kvs.push_back(next->second);
      }
      KeyValue& kv = next->second;
      kv.value = op.value;
      kv.mod_revision = revision;
      kv.lease = op.lease;
      ++kv.version;
      break;
    }
  }
  return result;
}

}  // namespace core
}  // namespace muster
