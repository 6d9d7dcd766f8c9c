#include "store/txn.h"

#include <algorithm>
#include <compare>
#include <memory>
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

Condition Condition::LeaseIs(std::string_view key, LeaseId lease) {
  return {.range = KeyRange::Key(key),
          .field = Field::kLease,
          .number = static_cast<std::int64_t>(lease)};
}

Op Op::Read(KeyRange range, const Query& query) {
  return {.kind = Kind::kRead, .range = std::move(range), .query = query};
}

Op Op::Put(std::string_view key, std::string_view value, LeaseId lease) {
  return {
      .kind = Kind::kPut, .range = KeyRange::Key(key), .value = std::string(value), .lease = lease};
}

Op Op::Delete(KeyRange range) { return {.kind = Kind::kDelete, .range = std::move(range)}; }

Op Op::Nested(Txn txn) {
  return {.kind = Kind::kTxn, .txn = std::make_shared<const Txn>(std::move(txn))};
}

namespace core {
namespace {

absl::Status CheckCondition(const Condition& condition) {
  const bool by_value = condition.field == Condition::Field::kValue;
  if (by_value ? condition.number == 0 : condition.value.empty()) {
    return CheckRead(condition.range, {});
  }
  return absl::InvalidArgumentError("a condition on " + Describe(condition.range) +
                                    " must use `value` with kValue, and otherwise `number`");
}

absl::Status CheckStep(const Op& op) {
  if ((op.kind == Op::Kind::kTxn) != (op.txn != nullptr)) {
    return absl::InvalidArgumentError("a step must have a `txn` with kTxn, and otherwise none");
  }
  if (absl::Status status = CheckRead(op.range, op.query); !op.txn && !status.ok()) return status;
  const bool value = !op.value.empty(), lease = op.lease != LeaseId::kNone;
  if (op.kind != Op::Kind::kPut) {
    if (!value && !lease && !op.ignore_value && !op.ignore_lease) return absl::OkStatus();
    return absl::InvalidArgumentError("a step on " + Describe(op.range) +
                                      " has a value or a lease, or ignores one, but is not a put");
  }
  if ((value && op.ignore_value) || (lease && op.ignore_lease)) {
    return absl::InvalidArgumentError(
        "a put of " + Describe(op.range) +
        " has a value with ignore_value, or a lease with ignore_lease");
  }
  if (IsSingleKey(op.range)) return absl::OkStatus();
  return absl::InvalidArgumentError("a put takes one key, not " + Describe(op.range));
}

// The two branches of one nested transaction may write the same key, so only steps are compared.
absl::Status CheckOverlaps(const std::vector<Op>& ops) {
  absl::Status status;
  if (ops.size() < 2) return status;
  std::map<std::string_view, const Op*> puts;
  for (const Op& step : ops) {
    ForEachOp(step, [&](const Op& op) {
      if (op.kind != Op::Kind::kPut) return;
      if (puts.emplace(op.range.first(), &step).first->second == &step) return;
      status.Update(absl::InvalidArgumentError("one branch puts " + Describe(op.range) + " twice"));
    });
  }
  for (const Op& step : ops) {
    ForEachOp(step, [&](const Op& op) {
      if (op.kind != Op::Kind::kDelete) return;
      for (auto put = puts.lower_bound(op.range.first());
           status.ok() && put != puts.end() && op.range.Contains(put->first); ++put) {
        if (put->second == &step) continue;
        status =
            absl::InvalidArgumentError("one branch both puts and deletes " + Quote(put->first));
      }
    });
  }
  return status;
}

absl::Status CheckLevel(const Txn& txn, int depth) {
  if (depth > kMaxNesting) {
    return absl::InvalidArgumentError(
        absl::StrCat("transactions are nested more than ", kMaxNesting, " deep"));
  }
  absl::Status status;
  for (const Condition& condition : txn.when) status.Update(CheckCondition(condition));
  for (const auto* branch : {&txn.then, &txn.otherwise}) {
    for (const Op& op : *branch) {
      status.Update(CheckStep(op));
      if (status.ok() && op.txn) status = CheckLevel(*op.txn, depth + 1);
    }
    if (status.ok()) status = CheckOverlaps(*branch);
  }
  return status;
}

std::size_t PayloadBytes(const Txn& whole) {
  std::size_t bytes = 0;
  ForEachTxn(whole, [&](const Txn& txn) {
    for (const Condition& test : txn.when) bytes += test.range.first().size() + test.value.size();
  });
  ForEachOp(whole, [&](const Op& op) { bytes += op.range.first().size() + op.value.size(); });
  return bytes;
}

std::strong_ordering Compare(const KeyValue& kv, const Condition& condition) {
  using Field = Condition::Field;
  if (condition.field == Field::kVersion) return kv.version <=> condition.number;
  if (condition.field == Field::kCreateRevision) return kv.create_revision <=> condition.number;
  if (condition.field == Field::kModRevision) return kv.mod_revision <=> condition.number;
  if (condition.field == Field::kLease) return kv.lease <=> LeaseId{condition.number};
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

void ForEachTxn(const Txn& txn, absl::FunctionRef<void(const Txn&)> visit, int depth) {
  visit(txn);
  for (const auto* branch : {&txn.then, &txn.otherwise}) {
    for (const Op& op : *branch) {
      if (op.txn && depth <= kMaxNesting) ForEachTxn(*op.txn, visit, depth + 1);
    }
  }
}

void EditEachTxn(Txn& txn, absl::FunctionRef<void(Txn&)> edit, int depth) {
  edit(txn);
  for (auto* branch : {&txn.then, &txn.otherwise}) {
    for (Op& op : *branch) {
      if (!op.txn || depth > kMaxNesting) continue;
      auto copy = std::make_shared<Txn>(*op.txn);  // The caller shares the original.
      EditEachTxn(*copy, edit, depth + 1);
      op.txn = std::move(copy);
    }
  }
}

void ForEachOp(const Op& step, absl::FunctionRef<void(const Op&)> visit) {
  step.txn ? ForEachOp(*step.txn, visit) : visit(step);
}

void ForEachOp(const Txn& txn, absl::FunctionRef<void(const Op&)> visit) {
  ForEachTxn(txn, [&](const Txn& level) {
    for (const auto* branch : {&level.then, &level.otherwise}) {
      for (const Op& op : *branch) {
        if (!op.txn) visit(op);
      }
    }
  });
}

bool HasFilter(const Query& query) {
  return std::max({query.max_create_revision, query.min_create_revision, query.max_mod_revision,
                   query.min_mod_revision}) > 0;
}

bool HasWrites(const std::vector<Op>& ops) {
  return std::any_of(ops.begin(), ops.end(), [](const Op& op) {
    return op.txn ? HasWrites(*op.txn) : op.kind != Op::Kind::kRead;
  });
}

bool HasWrites(const Txn& txn) { return HasWrites(txn.then) || HasWrites(txn.otherwise); }

absl::Status CheckRead(const KeyRange& range, const Query& query) {
  if (range.first().empty() && IsSingleKey(range)) {
    return absl::InvalidArgumentError("the key is empty");
  }
  if (std::min({query.limit, query.max_create_revision, query.min_create_revision,
                query.max_mod_revision, query.min_mod_revision}) < 0) {
    return absl::InvalidArgumentError("a limit cannot be negative");
  }
  return absl::OkStatus();
}

absl::Status CheckTxn(const Txn& txn, std::size_t max_bytes) {
  if (const std::size_t bytes = PayloadBytes(txn); bytes > max_bytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the request is too large: ", bytes, " bytes, and the limit is ", max_bytes));
  }
  return CheckLevel(txn, 0);
}

OpResult RunQuery(std::vector<KeyValue> kvs, const Query& query) {
  OpResult result{.count = std::ssize(kvs)};
  if (query.count_only) return result;
  const auto outside = [](Revision revision, Revision least, Revision most) {
    return revision < least || (most > 0 && revision > most);
  };
  std::erase_if(kvs, [&](const KeyValue& kv) {
    return outside(kv.create_revision, query.min_create_revision, query.max_create_revision) ||
           outside(kv.mod_revision, query.min_mod_revision, query.max_mod_revision);
  });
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

std::vector<Step> ChooseSteps(const KeyMap& keys, const std::vector<Op>& ops,
                              std::vector<OpResult>& results) {
  results.resize(ops.size());
  std::vector<Step> steps;
  for (std::size_t i = 0; i < ops.size(); ++i) {
    OpResult& result = results[i];
    const Txn* nested = ops[i].txn.get();
    if (nested == nullptr) {
      steps.push_back({&ops[i], &result});
      continue;
    }
    result.succeeded = Holds(keys, nested->when);
    const std::vector<Step> inner =
        ChooseSteps(keys, result.succeeded ? nested->then : nested->otherwise, result.results);
    steps.insert(steps.end(), inner.begin(), inner.end());
  }
  return steps;
}

absl::Status NothingToKeepError() {
  return absl::InvalidArgumentError(
      "key not found: a put with ignore_value or ignore_lease needs a key that exists");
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
      if (!op.ignore_value) kv.value = op.value;
      kv.mod_revision = revision;
      if (!op.ignore_lease) kv.lease = op.lease;
      ++kv.version;
      break;
    }
    case Op::Kind::kTxn:
      break;
  }
  return result;
}

}  // namespace core
}  // namespace muster
