// How large the pages of a listing are.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "muster/kv.h"

namespace muster::core {

inline constexpr std::int64_t kFirstPageKeys = 256;
// A scan is there to save memory, so it starts with few keys in case they are large.
inline constexpr std::int64_t kFirstScanKeys = 8;

// etcd counts the rest of the range for every page, so pages are as large as memory allows.
inline constexpr std::int64_t kListPageBytes = std::int64_t{32} << 20;
inline constexpr std::int64_t kScanPageBytes = std::int64_t{8} << 20;

inline std::int64_t NextPageKeys(const std::vector<KeyValue>& last_page, std::int64_t page_bytes) {
  std::int64_t bytes = 1;
  for (const KeyValue& kv : last_page) {
    bytes += static_cast<std::int64_t>(sizeof kv + kv.key.size() + kv.value.size());
  }
  constexpr std::int64_t kMaxGrowth = 512;  // A few small keys say little about the rest.
  const std::int64_t keys = std::ssize(last_page);
  return std::max<std::int64_t>(1, std::min(page_bytes * keys / bytes, kMaxGrowth * keys));
}

}  // namespace muster::core
