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
struct Paging {
  std::int64_t bytes;
  std::int64_t growth;  // From page to page, at most: a few small keys say little about the rest.
};
inline constexpr Paging kListPaging{std::int64_t{32} << 20, 512};
inline constexpr Paging kScanPaging{std::int64_t{8} << 20, 8};

inline std::int64_t NextPageKeys(const std::vector<KeyValue>& last_page, Paging paging) {
  std::int64_t bytes = 1;
  for (const KeyValue& kv : last_page) {
    bytes += static_cast<std::int64_t>(sizeof kv + kv.key.size() + kv.value.size());
  }
  const std::int64_t keys = std::ssize(last_page);
  return std::max<std::int64_t>(1, std::min(paging.bytes * keys / bytes, paging.growth * keys));
}

}  // namespace muster::core
