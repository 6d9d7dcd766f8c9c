// A job as seen from outside: its record, and what an operator can do to it.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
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
  enum class Kind {
    kExit,
    kStopped,  // By a signal such as SIGSTOP.
    kIdle,     // It did nothing at all, while others waited for it.
    kOverdue,  // It was busy, but past its own deadline or the user's limit.
  };

  std::string node{};           // Empty: the node that reports it.
  int rank = 0;                 // The worker's rank in the job, not its node's.
  int exit_code = 0;            // 128 + N after signal N, as the launcher reports it.
  int signal = 0;               // Not 0 if a signal ended the worker.
  std::string stderr_tail{};    // The last 8 KiB are kept.
  std::int64_t generation = 0;  // Filled in when it is reported.
  Kind kind = Kind::kExit;
  Duration stalled{};      // How long before the report it had ceased to train.
  bool secondary = false;  // It lost or awaited a peer, so the cause is elsewhere.
  bool fatal = false;      // The job fails, whatever restarts are left.
  std::string detail{};    // Its TORCHELASTIC_ERROR_FILE, or where it hung. 8 KiB are kept.
};

// "worker 5 on node2 exited with code 7"
std::string ToString(const WorkerFailure& failure);

// Why a round ended, once all nodes have said what they saw.
struct RestartCause {
  // kUnknown also stands for what is no node's fault, such as growth or `muster restart`.
  enum class Kind { kUnknown, kExit, kHang, kNodeLost, kCheck, kDrain };

  Kind kind = Kind::kUnknown;
  std::string node{};
  int rank = -1;                // The worker's; with kNodeLost and kDrain, the node's.
  std::int64_t generation = 0;  // The round that it ended.
  std::string message{};
};

// "unknown", "exit", "hang", "node-lost", "check" or "drain".
std::string_view ToString(RestartCause::Kind kind);

// What a worker does in a job that is stalled or uneven. A job lists one worker of each kind.
struct WorkerActivity {
  enum class Kind {
    kWaiting,  // In one collective, for a long time.
    kBusy,     // While others wait.
    kIdle,     // Likewise.
    kStopped,
    kOftenWaiting,  // For a large share of each step.
    kStraggling,    // It hardly ever waits, while another often does.
  };

  Kind kind = Kind::kWaiting;
  int rank = 0;
  std::string detail{};  // What it waits in. 255 bytes are kept.
  std::string node{};    // This and the generation are filled in when it is reported.
  std::int64_t generation = 0;
  std::chrono::system_clock::time_point since{};
};

// "waiting", "busy", "idle", "stopped", "often-waiting" or "straggling".
std::string_view ToString(WorkerActivity::Kind kind);
// "rank 2 on node1 is busy while others wait"
std::string ToString(const WorkerActivity& activity);

struct TimeSpan {
  std::chrono::system_clock::time_point began{}, ended{};
};

// Where a run's time has gone, by its nodes' wall clocks.
struct TimeAccount {
  Duration lost() const;  // To restarts and pauses.
  double uptime_share() const;

  Duration running{};  // Workers ran. That includes their own start-up, but no hang.
  Duration forming{};  // Before the first round.
  Duration paused{};
  std::map<std::string, Duration> lost_by_cause{};  // By ToString(RestartCause::Kind).
  std::map<std::string, Duration> lost_by_node{};   // The eight that have cost the most.
};

// A round that has ended.
struct PastRound {
  std::int64_t generation = 0;
  int nodes = 0;
  std::chrono::system_clock::time_point started{};
  std::chrono::system_clock::time_point ended{};  // When its workers ceased to train.
  std::optional<RestartCause> cause{};            // None if it completed the job.
  std::optional<WorkerFailure> failure{};
};

// The ranks whose workers stood at one place.
struct StackGroup {
  std::vector<int> ranks{};
  std::string stack{};  // 8 KiB are kept, and 64 KiB for all of a node's.
};

// Joins equal stacks, and puts the rarest first.
std::vector<StackGroup> GroupStacks(const std::vector<StackGroup>& stacks);
// "ranks 0-2, 5:", and the stack on further lines.
std::string ToString(const StackGroup& group);

struct JobEvent {
  std::chrono::system_clock::time_point time{};  // On its writer's clock.
  std::int64_t generation = 0;
  // "opened", "round", "peer_lost", "peer_left", "peer_replaced", "peer_waiting", "restart",
  // "worker_failed", "cause", "quarantined", "drained", "store_reset", "completed" or "failed".
  // More may be added.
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
  std::optional<RestartCause> cause{};  // Of the latest restart, or of the job's failure.
  // These take no rank, and are not among `waiting`. The first include those that are unfit.
  std::vector<std::string> quarantined{};
  std::vector<std::string> drained{};
  std::vector<WorkerActivity> activity{};
  TimeAccount time{};              // Up to the moment that the status was read.
  std::vector<TimeSpan> pauses{};  // The last 16.
  // When the latest round was sealed, if there was one.
  std::optional<std::chrono::system_clock::time_point> round_started{};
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

// Moves a node's rank to a spare, and keeps the node out of later rounds. All workers first get
// SIGTERM as a notice. NotFound if the job has no such node, and FailedPrecondition if the job has
// ended or cannot go on without it.
absl::Status DrainNode(const Store& store, std::string_view job, std::string_view node,
                       const CallOptions& options = {});
// Undoes a drain or a quarantine. FailedPrecondition for a node that says that it is unfit.
absl::Status AdmitNode(const Store& store, std::string_view job, std::string_view node,
                       const CallOptions& options = {});

// The last 32, oldest first. None if there is no such job.
absl::StatusOr<std::vector<PastRound>> GetPastRounds(const Store& store, std::string_view job,
                                                     const CallOptions& options = {});
// Where the workers stood when a failure ended a round, the odd one first. The stacks of the last
// 8 rounds are kept.
absl::StatusOr<std::vector<StackGroup>> GetStacks(const Store& store, std::string_view job,
                                                  const RestartCause& cause,
                                                  const CallOptions& options = {});

// Calls back with the status, and again soon after it changes. NotFound is passed on while there is
// no such job; any other error is the last call. See Done for the thread.
Subscription SubscribeToJob(const Store& store, std::string_view job,
                            absl::AnyInvocable<void(absl::StatusOr<JobStatus>)> callback);

// The ids of the jobs that the store has a record of, in natural order.
absl::StatusOr<std::vector<std::string>> ListJobs(const Store& store,
                                                  const CallOptions& options = {});

}  // namespace muster
