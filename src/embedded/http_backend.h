// The embedded master as a Store.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "http/address.h"
#include "muster/store.h"

namespace muster::embedded {

class MasterLink;

// It does not dial. `token` is as in ConnectOptions, and `fields` as for MasterLink. `link` is set
// to one that lasts as long as the store.
absl::StatusOr<Store> MakeHttpStore(const core::HostPort& master, const std::string& directory,
                                    const std::string& token, const RetryPolicy& retry,
                                    const std::string& fields = "", MasterLink** link = nullptr);

}  // namespace muster::embedded
