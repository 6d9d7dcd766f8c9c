#include "etcd/translate.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/text.h"
#include "store/paging.h"
#include "store/txn.h"

namespace muster::etcd {
namespace {

using Field = Condition::Field;
using Relation = Condition::Relation;

wire::RangeRequest::SortTarget ToWire(SortBy field) {
  if (field == SortBy::kCreateRevision) return wire::RangeRequest::CREATE;
  if (field == SortBy::kModRevision) return wire::RangeRequest::MOD;
  if (field == SortBy::kVersion) return wire::RangeRequest::VERSION;
  return field == SortBy::kValue ? wire::RangeRequest::VALUE : wire::RangeRequest::KEY;
}

wire::Compare::CompareResult ToWire(Relation relation) {
  if (relation == Relation::kLess) return wire::Compare::LESS;
  if (relation == Relation::kGreater) return wire::Compare::GREATER;
  return relation == Relation::kNotEqual ? wire::Compare::NOT_EQUAL : wire::Compare::EQUAL;
}

void SetCompare(const Condition& condition, const KeyRange& range, wire::Compare& compare) {
  SetRange(range, compare);
  compare.set_result(ToWire(condition.relation));
  switch (condition.field) {
    case Field::kValue:
      compare.set_target(wire::Compare::VALUE);
      compare.set_value(condition.value);
      break;
    case Field::kVersion:
      compare.set_target(wire::Compare::VERSION);
      compare.set_version(condition.number);
      break;
    case Field::kCreateRevision:
      compare.set_target(wire::Compare::CREATE);
      compare.set_create_revision(condition.number);
      break;
    case Field::kModRevision:
      compare.set_target(wire::Compare::MOD);
      compare.set_mod_revision(condition.number);
      break;
    case Field::kLease:
      compare.set_target(wire::Compare::LEASE);
      compare.set_lease(condition.number);
      break;
  }
}

std::vector<KeyValue> TakeAll(google::protobuf::RepeatedPtrField<wire::KeyValue>& kvs) {
  std::vector<KeyValue> taken;
  // With room for a listing's first page, so that joining them needs no second vector.
  const std::int64_t room = kvs.size() > core::kFirstPageKeys ? core::kFirstPageKeys : 0;
  taken.reserve(static_cast<std::size_t>(kvs.size() + room));
  for (wire::KeyValue& kv : kvs) taken.push_back(Take(kv));
  return taken;
}

OpResult TakeStep(wire::ResponseOp& response) {
  if (response.has_response_range()) return Take(*response.mutable_response_range());
  if (response.has_response_put()) return Take(*response.mutable_response_put());
  wire::DeleteRangeResponse& deletion = *response.mutable_response_delete_range();
  return {.kvs = TakeAll(*deletion.mutable_prev_kvs()), .deleted = deletion.deleted()};
}

void Merge(const Op& op, OpResult second, bool last, OpResult& result) {
  result.kvs.insert(result.kvs.end(), std::make_move_iterator(second.kvs.begin()),
                    std::make_move_iterator(second.kvs.end()));
  result.count += second.count;
  result.deleted += second.deleted;
  if (op.kind != Op::Kind::kRead) return;
  Query query = op.query;
  query.keys_only &= last;  // Until then, the values may be needed to sort by.
  OpResult merged = core::RunQuery(std::move(result.kvs), query);
  result.kvs = std::move(merged.kvs);
  result.more = result.more || second.more || merged.more;
}

}  // namespace

KeyValue Take(wire::KeyValue& kv) {
  return {.key = std::move(*kv.mutable_key()),
          .value = std::move(*kv.mutable_value()),
          .create_revision = kv.create_revision(),
          .mod_revision = kv.mod_revision(),
          .version = kv.version(),
          .lease = LeaseId{kv.lease()}};
}

void SetRead(const KeyRange& range, const Query& query, Revision revision,
             wire::RangeRequest& request) {
  SetRange(range, request);
  request.set_limit(query.count_only ? 0 : query.limit);
  request.set_revision(revision);
  request.set_keys_only(query.keys_only);
  request.set_count_only(query.count_only);
  request.set_max_create_revision(query.max_create_revision);
  request.set_min_create_revision(query.min_create_revision);
  request.set_max_mod_revision(query.max_mod_revision);
  request.set_min_mod_revision(query.min_mod_revision);
  request.set_serializable(query.serializable);
  // Naming any order makes the server load the whole range, and keys come ascending anyway.
  if (query.sort_by == SortBy::kKey && query.order == Order::kAscending) return;
  request.set_sort_target(ToWire(query.sort_by));
  request.set_sort_order(query.order == Order::kAscending ? wire::RangeRequest::ASCEND
                                                          : wire::RangeRequest::DESCEND);
}

void SetPut(const Op& op, wire::PutRequest& request) {
  request.set_key(op.range.first());
  request.set_value(op.value);
  request.set_lease(static_cast<std::int64_t>(op.lease));
  request.set_prev_kv(op.previous);
  request.set_ignore_value(op.ignore_value);
  request.set_ignore_lease(op.ignore_lease);
}

OpResult Take(wire::RangeResponse& response) {
  return {
      .kvs = TakeAll(*response.mutable_kvs()), .count = response.count(), .more = response.more()};
}

OpResult Take(wire::PutResponse& response) {
  OpResult result;
  if (response.has_prev_kv()) result.kvs.push_back(Take(*response.mutable_prev_kv()));
  return result;
}

std::int64_t EraseReceipts(std::vector<KeyValue>& kvs) {
  return static_cast<std::int64_t>(
      std::erase_if(kvs, [](const KeyValue& kv) { return !ReceiptDirectoryOf(kv.key).empty(); }));
}

std::vector<KeyRange> RangesToSearch(const Txn& txn) {
  std::vector<KeyRange> ranges;
  const auto add = [&](const KeyRange& range) {
    if (!MayHoldReceiptDirectories(range)) return;
    if (std::find(ranges.begin(), ranges.end(), range) == ranges.end()) ranges.push_back(range);
  };
  core::ForEachTxn(txn, [&](const Txn& level) {
    for (const Condition& condition : level.when) add(condition.range);
  });
  core::ForEachOp(txn, [&](const Op& op) {
    const Query& query = op.query;
    // A search for each waiter of a lock would grow with the square of their number.
    const bool queue_tail = query.sort_by == SortBy::kCreateRevision &&
                            query.order == Order::kDescending && !query.count_only;
    const bool partial = query.count_only || query.limit > 0 || core::HasFilter(query);
    if (op.kind == Op::Kind::kDelete || (partial && !queue_tail)) add(op.range);
  });
  return ranges;
}

absl::Status CheckHidden(const Txn& txn, const HiddenKeys& hidden) {
  absl::Status status;
  core::ForEachTxn(txn, [&](const Txn& level) {
    for (const Condition& condition : level.when) {
      // Only one that holds for no keys means the same in two pieces, one of which may be empty.
      if (core::IsSingleKey(condition.range) || core::Holds({}, {condition})) continue;
      if (const std::vector<KeyRange> pieces = hidden.Pieces(condition.range); pieces.size() > 1) {
        status.Update(absl::InvalidArgumentError(
            "a condition that needs keys to exist cannot span the write receipts under " +
            core::Quote(pieces.front().limit().value_or(""))));
      }
    }
  });
  core::ForEachOp(txn, [&](const Op& op) {
    if (op.kind != Op::Kind::kPut || !hidden.Contains(op.range.first())) return;
    status.Update(absl::InvalidArgumentError("the key lies among muster's write receipts"));
  });
  return status;
}

void AddOps(const std::vector<Op>& ops, const HiddenKeys& hidden, Revision revision,
            WireOps& request) {
  for (const Op& op : ops) {
    if (op.txn) {
      AddTxn(*op.txn, hidden, *request.Add()->mutable_request_txn());
      continue;
    }
    if (op.kind == Op::Kind::kPut) {
      SetPut(op, *request.Add()->mutable_request_put());
      continue;
    }
    const std::vector<KeyRange> pieces = hidden.Pieces(op.range);
    Query query = op.query;
    if (pieces.size() > 1 && query.sort_by == SortBy::kValue) query.keys_only = false;
    for (const KeyRange& piece : pieces) {
      if (op.kind == Op::Kind::kRead) {
        SetRead(piece, query, revision, *request.Add()->mutable_request_range());
      } else {
        wire::DeleteRangeRequest& deletion = *request.Add()->mutable_request_delete_range();
        SetRange(piece, deletion);
        deletion.set_prev_kv(op.previous);
      }
    }
  }
}

void AddTxn(const Txn& txn, const HiddenKeys& hidden, wire::TxnRequest& request) {
  for (const Condition& condition : txn.when) {
    for (const KeyRange& piece : hidden.Pieces(condition.range)) {
      SetCompare(condition, piece, *request.add_compare());
    }
  }
  AddOps(txn.then, hidden, 0, *request.mutable_success());
  AddOps(txn.otherwise, hidden, 0, *request.mutable_failure());
  if (!txn.when.empty() && txn.then.empty() && txn.otherwise.empty()) {
    // etcd takes a transaction with no steps for serializable, and may test stale keys.
    SetRead(txn.when.front().range, {.count_only = true}, 0,
            *request.add_success()->mutable_request_range());
  }
}

std::vector<OpResult> TakeResults(const std::vector<Op>& ops, const HiddenKeys& hidden,
                                  WireResults& responses, int first) {
  const auto next = [&] {
    return first < responses.size() ? TakeStep(responses[first++]) : OpResult();
  };
  std::vector<OpResult> results;
  results.reserve(ops.size());
  for (const Op& op : ops) {
    if (op.txn && first < responses.size()) {
      TxnResult nested = TakeResult(*op.txn, hidden, *responses[first++].mutable_response_txn());
      results.push_back({.succeeded = nested.succeeded, .results = std::move(nested.results)});
      continue;
    }
    results.push_back(next());
    if (op.kind == Op::Kind::kPut) continue;
    for (std::size_t left = hidden.Pieces(op.range).size(); left > 1; --left) {
      Merge(op, next(), /*last=*/left == 2, results.back());
    }
  }
  return results;
}

TxnResult TakeResult(const Txn& txn, const HiddenKeys& hidden, wire::TxnResponse& response,
                     int first) {
  const std::vector<Op>& ops = response.succeeded() ? txn.then : txn.otherwise;
  std::vector<OpResult> results = TakeResults(ops, hidden, *response.mutable_responses(), first);
  for (std::size_t i = 0; i < ops.size(); ++i) {
    OpResult& result = results[i];
    (ops[i].kind == Op::Kind::kRead ? result.count : result.deleted) -= EraseReceipts(result.kvs);
  }
  return {.succeeded = response.succeeded(),
          .results = std::move(results),
          .revision = response.header().revision()};
}

}  // namespace muster::etcd
