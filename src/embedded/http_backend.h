// The embedded master as a Store.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "http/address.h"
#include "muster/store.h"

namespace muster::embedded {

// It does not dial. `token` is as in ConnectOptions, and `job` as in JobStoreOptions.
absl::StatusOr<Store> MakeHttpStore(const core::HostPort& master, const std::string& directory,
                                    const std::string& token, const RetryPolicy& retry,
                                    const std::string& job = "");

}  // namespace muster::embedded
