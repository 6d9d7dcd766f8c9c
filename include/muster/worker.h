// For a program that `muster run` starts: its place in the job, and the other workers.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "muster/call.h"
#include "muster/master.h"

namespace muster {

// A worker's link to its launcher, which makes its calls to the store. So it needs no address and
// no credentials. It has no thread. Thread-safe, and copies share one link.
//
// Calls fail with IsRoundOver once the generation is over, as Master's do, and with Unavailable if
// the launcher is gone. A timeout may be overrun by 3 s. CallOptions::retry is not used: the
// launcher's policy holds. Keys and names have 1 to 255 bytes.
class Worker {
 public:
  // Asks the launcher at MUSTER_SOCKET. NotFound if that variable is not set.
  static absl::StatusOr<Worker> Attach(const CallOptions& options = {});

  const std::string& job() const;
  const std::string& node() const;  // Its name.
  std::int64_t generation() const;
  int rank() const;  // Among all the job's workers.
  int world_size() const;
  int local_rank() const;

  // Keys that all workers of this generation share; the next starts with none. Values have up to
  // 64 KiB. Once the round is over, Get and WaitFor still return what was set.
  absl::Status Set(std::string_view key, std::string_view value,
                   const CallOptions& options = {}) const;
  absl::StatusOr<std::optional<std::string>> Get(std::string_view key,
                                                 const CallOptions& options = {}) const;
  absl::StatusOr<std::string> WaitFor(std::string_view key, const CallOptions& options = {}) const;

  // Wait until all the job's workers have made the same call; AllGather returns their values by
  // rank. A name can be used again and again. After a timeout or a stop the worker still counts as
  // having come, and calling again resumes the wait, with the first value.
  //
  // The two share their names; use each from one thread at a time. All workers get
  // ResourceExhausted if the values pass 60 KiB on one node, or 1 MiB in the job.
  absl::Status Barrier(std::string_view name, const CallOptions& options = {}) const;
  absl::StatusOr<std::vector<std::string>> AllGather(std::string_view name, std::string_view value,
                                                     const CallOptions& options = {}) const;

  // These two are for the hang detector. They wait for no answer, and for 10 s at most if the
  // launcher has stopped reading.

  // A step is done. If the next is not reported `within` that time, the worker counts as hung.
  absl::Status ReportProgress(std::optional<Duration> within = std::nullopt) const;
  // The worker waits for its peers in `what`, such as "all-reduce", until its next ReportProgress.
  // WaitFor, Barrier and AllGather say so themselves.
  absl::Status ReportWaiting(std::string_view what) const;

 private:
  class Impl;
  explicit Worker(std::shared_ptr<Impl> impl);

  std::shared_ptr<Impl> impl_;
};

}  // namespace muster
