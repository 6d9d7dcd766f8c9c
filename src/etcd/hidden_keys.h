// Which keys are write receipts, of this client or any other.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "muster/kv.h"

namespace muster::etcd {

// Every receipt's key contains this, wherever it is kept.
inline constexpr std::string_view kReceiptDirectory = "/muster/v1/receipts/";

// `key` up to the end of kReceiptDirectory, or nothing if it does not contain that.
std::string_view ReceiptDirectoryOf(std::string_view key);

// False where it is not worth looking: in one key, and among the keys of jobs.
bool MayHoldReceiptDirectories(const KeyRange& range);

class HiddenKeys {
 public:
  void Add(std::string_view prefix);

  // Also true for a receipt whose directory has not been added.
  bool Contains(std::string_view key) const;
  // `range` without the known directories, in order. Never none: a range with nothing visible
  // becomes an empty one, so that each step has a response.
  std::vector<KeyRange> Pieces(const KeyRange& range) const;

 private:
  std::vector<KeyRange> directories_;
};

}  // namespace muster::etcd
