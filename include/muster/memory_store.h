// A store inside this process. To control its clock and inject faults, see
// <muster/testing/simulated_store.h>.
#pragma once

#include <cstddef>

#include "muster/store.h"

namespace muster {

struct MemoryStoreOptions {
  // Events are kept for watches that resume. Past this much, the oldest are compacted away. As
  // much again is kept of the values that they replaced.
  std::size_t history_bytes = std::size_t{16} << 20;
  // For keys, values and leases. A put or grant past it fails with ResourceExhausted.
  std::size_t max_bytes = std::size_t{1} << 30;
};

// A new, empty store, which lasts as long as its copies and views. It has etcd's default limits:
// 128 steps in a transaction and 1.5 MiB in a request. It opens no socket, and cannot fail.
Store MakeMemoryStore(const MemoryStoreOptions& options = {});

}  // namespace muster
