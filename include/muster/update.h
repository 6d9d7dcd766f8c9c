// A read-modify-write of several keys: see Store::Update.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/call.h"
#include "muster/kv.h"

namespace muster {
namespace core {
class UpdateRun;
}  // namespace core

struct UpdateOptions {
  std::vector<std::string> prefetch{};  // Read in one request, before the function runs.
  CallOptions call{};                   // For the whole update, with all its runs.
};

struct UpdateResult {
  Revision revision = 0;  // Of the write or, if there was none, of the reads.
  int conflicts = 0;      // How often it had to start again.
};

// One run's view of the store. All its reads are of one revision, and see its own writes. Use it
// only inside the function that was given it.
class Updater {
 public:
  Updater(const Updater&) = delete;
  Updater& operator=(const Updater&) = delete;

  // Absence is not an error. Return any error from your function: after one, nothing is written.
  // Aborted means that an earlier read is out of date, and the function then runs again.
  absl::StatusOr<std::optional<std::string>> Get(std::string_view key);

  // These take effect together, once the function has returned OK. A key's last write counts.
  void Put(std::string_view key, std::string_view value, LeaseId lease = LeaseId::kNone);
  void Delete(std::string_view key);

 private:
  friend class core::UpdateRun;
  explicit Updater(core::UpdateRun& run) : run_(run) {}

  core::UpdateRun& run_;
};

}  // namespace muster
