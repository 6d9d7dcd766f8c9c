// Reads from the store what the page and /metrics show.
#pragma once

#include <cstdint>
#include <string>

#include "base/json.h"
#include "muster/store.h"

namespace muster::dashboard {

struct Document {
  core::Json json;
  std::string metrics{};  // Only the list of jobs has these.
};

// These fail only if the store does. A record that cannot be read is reported in the document.
// `call` is for each request.
absl::StatusOr<Document> ReadJobs(const Store& store, const CallOptions& call);
absl::StatusOr<Document> ReadJob(const std::string& job, const Store& store,
                                 const CallOptions& call);
absl::StatusOr<Document> ReadStacks(const std::string& job, std::int64_t generation,
                                    const Store& store, const CallOptions& call);

}  // namespace muster::dashboard
