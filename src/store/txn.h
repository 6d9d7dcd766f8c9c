// What a transaction means, apart from any store.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "muster/kv.h"

namespace muster::core {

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

// Runs one step on `keys`, writing at `revision`.
OpResult RunOp(KeyMap& keys, const Op& op, Revision revision);

}  // namespace muster::core
