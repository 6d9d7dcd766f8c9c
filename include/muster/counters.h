// What a client has done so far, for a program's own metrics.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include "muster/language.h"

namespace muster {

class Store;

// How long calls took, with all their attempts and pauses.
struct LatencyHistogram {
  static constexpr std::size_t kBuckets = 24;

  // 16 microseconds for the first bucket, and twice as much for each next. The last has no bound.
  static std::chrono::nanoseconds UpperBound(std::size_t bucket);

  void Add(std::chrono::nanoseconds latency);
  // A time that `share` of the calls, from 0 to 1, did not exceed: the bound of their bucket.
  std::chrono::nanoseconds Quantile(double share) const;

  std::int64_t count = 0;
  std::chrono::nanoseconds sum{};
  std::chrono::nanoseconds max{};
  std::array<std::int64_t, kBuckets> buckets{};  // Each call is in one.
};

struct OperationCounters {
  std::int64_t calls = 0;  // Started.
  std::int64_t attempts = 0;
  std::int64_t failures = 0;          // Calls that ended with an error.
  std::int64_t unknown_outcomes = 0;  // The failures that were IsOutcomeUnknown.
  LatencyHistogram latency{};         // Of the calls that have ended, either way.
};

// They only grow. They include the requests that sessions, watches and recipes make.
struct Counters {
  // By the word that the operation's errors begin with, such as "Get", "Put" or "Commit".
  std::map<std::string, OperationCounters> operations{};
  std::int64_t reconnections = 0;      // After the first connection, to any member.
  std::int64_t watch_resumptions = 0;  // Times that a watch lost its stream and went on.
};

// Those of the connection that `store` shares with its copies and views, all at one moment. It asks
// the store nothing, and works after Close. In a forked child they are empty. Thread-safe.
Counters ReadCounters(const Store& store);

}  // namespace muster
