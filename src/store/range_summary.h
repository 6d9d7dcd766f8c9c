#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "muster/kv.h"
#include "muster/watch.h"

namespace muster::core {

// Enough of what a range held to tell, with one small reply, whether a store's history still
// agrees.
class RangeSummary {
 public:
  explicit RangeSummary(const std::vector<KeyValue>& snapshot);

  void Apply(const Event& event);
  std::int64_t count() const { return count_; }
  // `newest` has the range's count, and one key that was modified last.
  bool Matches(const ListResult& newest) const;

 private:
  void Note(const KeyValue& kv);

  std::int64_t count_ = 0;
  Revision newest_ = 0;              // Of the last put.
  std::vector<std::size_t> hashes_;  // Of the puts at that revision.
  bool deleted_since_ = false;
};

}  // namespace muster::core
