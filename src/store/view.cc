#include "store/view.h"

#include <algorithm>

#include "store/keys.h"
#include "store/txn.h"

namespace muster::core {
namespace {

std::string_view WithoutLeading(std::string_view characters, std::string_view path) {
  return path.substr(std::min(path.find_first_not_of(characters), path.size()));
}

}  // namespace

std::string_view View::Trim(std::string_view key) const { return WithoutLeading(trimmed_, key); }

View View::WithPrefix(std::string_view prefix) const {
  View view;
  view.prefix_ = ToStore(prefix);
  if (Trim(prefix).empty()) view.trimmed_ = trimmed_;
  return view;
}

View View::Enter(std::string_view directory, std::string_view trimmed) const {
  directory = WithoutLeading(trimmed, directory);
  while (directory.ends_with('/')) directory.remove_suffix(1);
  if (directory.empty()) return *this;
  View view = WithPrefix("/" + std::string(directory) + "/");
  view.trimmed_ = trimmed;
  return view;
}

std::string View::ToStore(std::string_view key) const {
  return std::string(prefix_).append(Trim(key));
}

KeyRange View::ToStore(const KeyRange& range) const {
  if (prefix_.empty()) return range;
  const std::string first = ToStore(range.first());
  // A key or a prefix gets its limit anew, since trimming would spoil it: that of "/" is "0".
  if (IsSingleKey(range)) return KeyRange::Key(first);
  if (range == KeyRange::Prefix(range.first())) return KeyRange::Prefix(first);
  if (const auto& limit = range.limit()) return KeyRange::Between(first, ToStore(*limit));
  return MakeRange(first, KeyRange::Prefix(prefix_).limit());
}

void View::ToStore(Txn& txn) const {
  if (prefix_.empty()) return;
  EditEachTxn(txn, [this](Txn& level) {
    for (Condition& condition : level.when) condition.range = ToStore(condition.range);
    for (Op& op : level.then) op.range = ToStore(op.range);
    for (Op& op : level.otherwise) op.range = ToStore(op.range);
  });
}

void View::FromStore(std::vector<OpResult>& results) const {
  for (OpResult& result : results) {
    FromStore(result.kvs);
    FromStore(result.results);
  }
}

void View::FromStore(std::vector<KeyValue>& kvs) const {
  for (KeyValue& kv : kvs) FromStore(kv.key);
}

}  // namespace muster::core
