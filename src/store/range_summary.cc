#include "store/range_summary.h"

#include <algorithm>
#include <functional>
#include <string>

namespace muster::core {
namespace {

std::size_t HashOf(const KeyValue& kv) {
  const std::hash<std::string> hash;
  return (31 * hash(kv.key) + hash(kv.value)) ^ static_cast<std::size_t>(kv.lease);
}

}  // namespace

RangeSummary::RangeSummary(const std::vector<KeyValue>& snapshot) : count_(std::ssize(snapshot)) {
  for (const KeyValue& kv : snapshot) Note(kv);
}

void RangeSummary::Note(const KeyValue& kv) {
  if (kv.mod_revision < newest_) return;
  if (kv.mod_revision > newest_) hashes_.clear();
  newest_ = kv.mod_revision;
  hashes_.push_back(HashOf(kv));
}

void RangeSummary::Apply(const Event& event) {
  deleted_since_ = event.type == Event::Type::kDelete;
  if (deleted_since_) {
    --count_;
    return;
  }
  count_ += event.kv.version == 1 ? 1 : 0;
  Note(event.kv);
}

bool RangeSummary::Matches(const ListResult& newest) const {
  if (newest.count != count_) return false;
  if (newest.kvs.empty()) return true;
  const KeyValue& kv = newest.kvs.front();
  if (kv.mod_revision != newest_) return kv.mod_revision < newest_ && deleted_since_;
  return std::find(hashes_.begin(), hashes_.end(), HashOf(kv)) != hashes_.end();
}

}  // namespace muster::core
