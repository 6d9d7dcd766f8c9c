// A job as seen from outside: its record, and what an operator can do to it.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "muster/store.h"

namespace muster {

// Pending: a round is forming. Abandoned: all its nodes have left or died, and new ones may take it
// up. Only kCompleted and kFailed end a job.
enum class JobState { kPending, kRunning, kCompleted, kFailed, kAbandoned };

// "pending", "running", "completed", "failed" or "abandoned".
std::string_view ToString(JobState state);

struct WorkerFailure {
  std::string node{};           // Empty: the node that reports it.
  int rank = 0;                 // The worker's rank in the job, not its node's.
  int exit_code = 0;            // 128 + N after signal N, as the launcher reports it.
  int signal = 0;               // Not 0 if a signal ended the worker.
  std::string stderr_tail{};    // The last 8 KiB are kept.
  std::int64_t generation = 0;  // Filled in when it is reported.
};

// "worker 5 on node2 exited with code 7"
std::string ToString(const WorkerFailure& failure);

struct JobEvent {
  std::chrono::system_clock::time_point time{};  // On its writer's clock.
  std::int64_t generation = 0;
  // "opened", "round", "peer_lost", "peer_left", "peer_replaced", "peer_waiting", "restart",
  // "worker_failed", "store_reset", "completed" or "failed". More may be added.
  std::string kind{};
  std::string peer{};  // Whom it concerns, if anyone.
  std::string message{};
};

struct PeerStatus {
  std::string name{};
  int rank = 0;
  bool alive = false;     // It still holds a lease.
  bool finished = false;  // It has called Master::Finish in this round.
};

struct JobStatus {
  std::string job{};
  JobState state = JobState::kPending;
  std::string message{};        // As it was set, or else why the last round ended.
  std::int64_t generation = 0;  // Of the latest round; 0 before the first.
  int restarts = 0;             // Spent from the budget.
  int max_restarts = 0;
  int min_peers = 0;
  int max_peers = 0;
  std::vector<PeerStatus> peers{};     // The latest round of this run, by rank.
  std::vector<std::string> waiting{};  // For the next round, in natural order.
  std::vector<JobEvent> events{};      // The last 64, oldest first.
  // The run's first failure that counts against the budget, or may yet.
  std::optional<WorkerFailure> first_failure{};
  std::optional<WorkerFailure> last_failure{};
};

// The calls below are thread-safe. They fail as Store's do, with InvalidArgument for an id that is
// empty or over 255 bytes, and with NotFound if the store has no such job. A damaged record is
// DataLoss and one of a newer format FailedPrecondition; both errors name the key.

absl::StatusOr<JobStatus> GetJobStatus(const Store& store, std::string_view job,
                                       const CallOptions& options = {});

// Ends the running round, at no cost to the budget. FailedPrecondition if none is running.
absl::Status RestartJob(const Store& store, std::string_view job, std::string_view reason = {},
                        const CallOptions& options = {});

// Ends the job as failed, which releases its members and spares. One that has ended stays as it is.
absl::Status StopJob(const Store& store, std::string_view job, std::string_view reason = {},
                     const CallOptions& options = {});

// Calls back with the status, and again soon after it changes. NotFound is passed on while there is
// no such job; any other error is the last call. See Done for the thread.
Subscription SubscribeToJob(const Store& store, std::string_view job,
                            absl::AnyInvocable<void(absl::StatusOr<JobStatus>)> callback);

// The ids of the jobs that the store has a record of, in natural order.
absl::StatusOr<std::vector<std::string>> ListJobs(const Store& store,
                                                  const CallOptions& options = {});

}  // namespace muster
