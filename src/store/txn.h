// What a transaction means, apart from any store.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "muster/kv.h"

namespace muster::core {

inline constexpr int kMaxNesting = 16;

// These visit a transaction and those nested in it, to one level past kMaxNesting.
void ForEachTxn(const Txn& txn, absl::FunctionRef<void(const Txn&)> visit, int depth = 0);
void EditEachTxn(Txn& txn, absl::FunctionRef<void(Txn&)> edit, int depth = 0);
// The reads, puts and deletes that a step or a transaction may come to, in any branch.
void ForEachOp(const Op& step, absl::FunctionRef<void(const Op&)> visit);
void ForEachOp(const Txn& txn, absl::FunctionRef<void(const Op&)> visit);

bool HasFilter(const Query& query);
bool HasWrites(const std::vector<Op>& ops);
bool HasWrites(const Txn& txn);

// Refuses an empty key, a key written twice in a branch, and a payload above `max_bytes`. The limit
// on the number of steps is the server's to enforce.
absl::Status CheckTxn(const Txn& txn, std::size_t max_bytes);
absl::Status CheckRead(const KeyRange& range, const Query& query);

// Filters, sorts, limits and strips `kvs`, which are all of a range's keys in key order.
OpResult RunQuery(std::vector<KeyValue> kvs, const Query& query);

using KeyMap = std::map<std::string, KeyValue, std::less<>>;

// The part of `keys` that lies in `range`, for a loop.
struct KeysIn {
  KeysIn(const KeyMap& keys, const KeyRange& range);
  auto begin() const { return first; }
  auto end() const { return limit; }

  KeyMap::const_iterator first, limit;
};

bool Holds(const KeyMap& keys, const std::vector<Condition>& conditions);

struct Step {
  const Op* op;
  OpResult* result;
};

// Decides the nested transactions among `ops` by `keys`, and notes that in `results`. Returns the
// reads, puts and deletes that are then to run, in order, each with the place of its result.
std::vector<Step> ChooseSteps(const KeyMap& keys, const std::vector<Op>& ops,
                              std::vector<OpResult>& results);

// InvalidArgument, for a put that keeps part of a key that does not exist.
absl::Status NothingToKeepError();

// Runs one read, put or delete on `keys`, writing at `revision`.
OpResult RunOp(KeyMap& keys, const Op& op, Revision revision);

}  // namespace muster::core
