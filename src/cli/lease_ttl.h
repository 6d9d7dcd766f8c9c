#pragma once

#include <chrono>

#include "absl/status/statusor.h"
#include "base/arguments.h"

namespace muster::cli {

// How long a command that is ending waits for the store to revoke its lease.
inline constexpr Duration kLongestGoodbye{5'000};

// --ttl, rounded up to the whole seconds that a lease is counted in.
inline absl::StatusOr<std::chrono::seconds> LeaseTtl(const core::Arguments& arguments,
                                                     std::chrono::seconds otherwise) {
  const auto ttl = arguments.FindDuration("ttl");
  if (!ttl.ok()) return ttl.status();
  if (*ttl == Duration::zero()) return absl::InvalidArgumentError("--ttl must be more than 0");
  return std::chrono::ceil<std::chrono::seconds>(ttl->value_or(otherwise));
}

}  // namespace muster::cli
