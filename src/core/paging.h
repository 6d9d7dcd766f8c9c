// How large the pages of a listing are.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "muster/kv.h"

namespace muster::core {

inline constexpr std::int64_t kFirstPageKeys = 256;

// etcd counts the rest of the range for every page, so pages are as large as memory allows.
inline std::int64_t NextPageKeys(const std::vector<KeyValue>& last_page) {
  constexpr std::int64_t kPageBytes = std::int64_t{8} << 20;
  std::int64_t bytes = 1;
  for (const KeyValue& kv : last_page) {
    bytes += static_cast<std::int64_t>(sizeof kv + kv.key.size() + kv.value.size());
  }
  return std::max<std::int64_t>(1, kPageBytes * std::ssize(last_page) / bytes);
}

}  // namespace muster::core
