// Maps between the keys that a caller sees and the keys in the store.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "muster/kv.h"

namespace muster::core {

class View {
 public:
  View WithPrefix(std::string_view prefix) const;
  View WithDirectory(std::string_view directory) const { return Enter(directory, "./"); }
  // A URL's directory holds any keys, so there they lose only their leading '/'.
  View WithUrlDirectory(std::string_view directory) const { return Enter(directory, "/"); }

  const std::string& prefix() const { return prefix_; }

  std::string ToStore(std::string_view key) const;
  KeyRange ToStore(const KeyRange& range) const;
  void ToStore(Txn& txn) const;

  // `key` lies inside the view.
  void FromStore(std::string& key) const { key.erase(0, prefix_.size()); }
  void FromStore(std::vector<KeyValue>& kvs) const;
  void FromStore(std::vector<OpResult>& results) const;

 private:
  View Enter(std::string_view directory, std::string_view trimmed) const;
  std::string_view Trim(std::string_view key) const;

  std::string prefix_;
  std::string_view trimmed_;  // A literal: the characters that keys lose from their start.
};

}  // namespace muster::core
