#include "muster/counters.h"

#include <algorithm>

#include "store/access.h"

namespace muster {

std::chrono::nanoseconds LatencyHistogram::UpperBound(std::size_t bucket) {
  if (bucket + 1 >= kBuckets) return std::chrono::nanoseconds::max();
  return std::chrono::microseconds(std::int64_t{16} << bucket);
}

void LatencyHistogram::Add(std::chrono::nanoseconds latency) {
  std::size_t bucket = 0;
  while (latency > UpperBound(bucket)) ++bucket;
  ++buckets[bucket];
  ++count;
  sum += latency;
  max = std::max(max, latency);
}

std::chrono::nanoseconds LatencyHistogram::Quantile(double share) const {
  std::int64_t seen = 0;
  for (std::size_t bucket = 0; bucket < kBuckets; ++bucket) {
    seen += buckets[bucket];
    if (seen > 0 && static_cast<double>(seen) >= share * static_cast<double>(count)) {
      return std::min(UpperBound(bucket), max);
    }
  }
  return max;
}

Counters ReadCounters(const Store& store) {
  core::Connection& connection = *core::Access::ConnectionOf(store);
  Counters copy;
  if (!connection.forked()) connection.loop().Run([&] { copy = connection.counters(); });
  return copy;
}

}  // namespace muster
