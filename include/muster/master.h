// The rendezvous: the nodes of a job find each other, agree on ranks, and learn when to do it
// again.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "muster/job.h"
#include "muster/session.h"
#include "muster/store.h"

namespace muster {

// The call's round has ended, so it was refused or cut short (Aborted). Call SyncPeers again.
bool IsRoundOver(const absl::Status& status);
// The job completed or failed (FailedPrecondition). GetStatus says how.
bool IsJobEnded(const absl::Status& status);
// A newer node has taken this one's name (AlreadyExists). It is final for this Master.
bool IsSuperseded(const absl::Status& status);

struct JobSize {
  int min_peers = 1;
  int max_peers = 1;
};

// "4" or "2:8". InvalidArgument quotes `text`.
absl::StatusOr<JobSize> ParseJobSize(std::string_view text);

// Orders the nodes that ask for no rank.
enum class RankOrder {
  kStable,   // A name keeps its last rank. Newcomers: the store's host, then n7 before n66.
  kAddress,  // By numeric IP address, anew in each round.
};

// Nodes that disagree on the size or the order are refused. Give them all the same last_call,
// rejoin_timeout, max_restarts, restart_window, node_multiple, retention and expected too: any one
// node's may be the one applied.
struct MasterOptions {
  std::string job{};   // Required. Any bytes, up to 255.
  std::string name{};  // Likewise. Empty: the host's name, made unique.
  int min_peers = 1;   // With only max_peers set, a job starts with whoever has come by last_call.
  int max_peers = 0;   // 0: min_peers. Up to 32,768.
  // With fewer than max_peers, how long to wait after each newcomer for another.
  Duration last_call{10'000};
  // A node that has been silent for this long is dead.
  std::chrono::seconds heartbeat_ttl{10};
  // How long a live member's place is held for it after its round has ended. An outage of the
  // store does not count.
  Duration rejoin_timeout{60'000};
  int max_restarts = 3;  // See ReportFailure.
  // How long the job's record outlives the job; three heartbeat TTLs at least. Set for each run.
  std::chrono::seconds retention{std::chrono::days(7)};
  RankOrder order = RankOrder::kStable;
  std::string address{};     // For kAddress: this node's IP address, with or without a port.
  bool hosts_store = false;  // This node runs the embedded master.
  std::vector<std::string> expected{};  // The nodes' names, if known. Used to name absentees.
  // When the node was started, if that was before Create. A run that has ended since is its own:
  // SyncPeers says IsJobEnded, and opens no new one.
  std::optional<std::chrono::steady_clock::time_point> started{};
  // The spent restarts are given back once the job has run for this long without spending one.
  Duration restart_window = std::chrono::hours(1);
  // Where the node is in the network, widest part first: "spine1/rack7". Up to 255 bytes.
  // Neighbours get adjacent ranks, and the nearest spare fills a hole.
  std::string topology{};
  int node_multiple = 1;  // A round's size is a multiple of this. The other nodes are spares.
};

// A node of a job. The peers in a round are its members.
struct Peer {
  std::string name{};
  int rank = 0;
  std::string value{};

  friend bool operator==(const Peer&, const Peer&) = default;
};

struct Round {
  std::int64_t generation = 0;  // Counts up from 1, through all runs under this job id.
  int rank = 0;
  int size = 0;
  int restarts = 0;                     // Spent from the job's budget so far.
  std::vector<Peer> peers{};            // By rank. Empty after a rank-only sync.
  std::optional<RestartCause> cause{};  // Why the round before ended. All members get the same.
};

// Who has come to a round that is forming. Each list has 64 entries at most.
struct Progress {
  int present = 0;
  int min_peers = 0;
  int max_peers = 0;
  std::vector<std::string> names{};    // Of those present.
  std::vector<std::string> missing{};  // Expected names, "rank 3", or the last round's members.
  int missing_count = 0;
  std::vector<std::string> gone{};  // They came, and then gave up or died.
  bool spare = false;               // A round of `present` nodes is running without this one.

  friend bool operator==(const Progress&, const Progress&) = default;
};

// "63/64, missing node017"
std::string ToString(const Progress& progress);

struct SyncOptions {
  std::string value{};  // For the peers to read. Up to 64 KiB.
  // Below max_peers. In a round too small to have that rank, the node fills a hole instead.
  std::optional<int> rank{};
  bool rank_only = false;  // Do not fetch the peers: far less traffic in a large job.
  // Told of changes while waiting, on the callback thread, and never after SyncPeers has returned.
  std::function<void(const Progress&)> on_progress{};
  CallOptions call{};
  // If this node takes its name from an older one, no round forms until that has left or its lease
  // has run out, for rejoin_timeout at most. Set it if the two must never work at the same time.
  bool await_namesake = false;
  // If not empty, why this node cannot work. It takes no rank, and waits for the job's end.
  std::string unfit{};
};

// Why a round ended.
struct Change {
  enum class Reason {
    kPeerLost,          // Its lease ran out.
    kPeerLeft,          // It called Leave. `peer` may be this node.
    kPeerReplaced,      // It started again under its old name.
    kPeerWaiting,       // There is room for a newcomer.
    kRestartRequested,  // By a peer or, if `peer` is empty, an operator.
    kWorkerFailed,      // `peer` called ReportFailure.
    kLeaseLost,         // This node's own. The job may have gone on without it.
    kStoreReset,        // The store lost the job. SyncPeers forms it anew, if that is safe.
    kStoreError,        // The store refuses this node, or holds a record that it cannot read.
    kSuperseded,        // A newer node has this one's name. Do not join again.
    kJobEnded,          // Do not join again.
  };

  Reason reason = Reason::kPeerLost;
  std::string peer{};
  std::string message{};                    // The whole story, for people.
  JobState job_state = JobState::kPending;  // kCompleted or kFailed with kJobEnded.
  int signal = 0;  // Not 0 after a notice or a drain: the workers should get it, and time to save.
};

// One node's part in a job, on any Store. Every node has one: it is not the embedded master, which
// is a store (HttpStoreServer). It has no thread of its own. Thread-safe; see Done for the thread
// that its callbacks run on.
//
//   Create --> SyncPeers --> a round --> Finish, SetStatus --> Leave
//                  ^            |
//                  +-- Change --+
//
// Besides the errors named below, calls fail as Store's do. Those that take a Round go by its
// generation and rank, and fail with InvalidArgument if this node never had them.
class Master {
 public:
  // Checks the options: InvalidArgument names what is wrong. It does not use the store.
  static absl::StatusOr<Master> Create(const Store& store, MasterOptions options);

  Master(Master&& other) noexcept;
  Master& operator=(Master&& other) noexcept;
  // Only stops the heartbeats, so peers see a death a TTL later. Leave tells them at once.
  ~Master();

  std::string name() const;

  // Joins the next round, starts heartbeats, and waits for the round to close. All who return a
  // generation hold the same peers for it. If this node's round is still running, this ends it. A
  // node that finds the job full waits here as a spare. One caller at a time.
  //
  // Once the store has been reached, its outages and a lost lease are ridden out. A call that is
  // refused at once (a bad value, rank or retry policy; FailedPrecondition for a second caller)
  // changes nothing. On any other error the node has withdrawn, up to 4 s past the timeout:
  //   DeadlineExceeded     says who came and who is missing, unless IsUnreachable
  //   InvalidArgument      a rank out of range or asked for twice, or nodes that disagree
  //   ResourceExhausted    the peers' values are too large together
  //   IsJobEnded           it ended after this node started; after Leave, SyncPeers opens a new run
  //   DataLoss             the store has lost the job, which may have ended before that
  //   IsSuperseded         a newer node has this one's name
  //   IsUnreachable        also with no timeout, if the store was never reached
  //   Cancelled            a stop, Leave, or the store was closed
  absl::StatusOr<Round> SyncPeers(const SyncOptions& options = {});

  // What a rank-only sync left out. It works until this node syncs again, leaves or loses its
  // lease; after that it may fail with IsRoundOver.
  absl::StatusOr<std::vector<Peer>> GetPeers(const Round& round,
                                             const CallOptions& options = {}) const;

  // The nodes that hold a lease now: the latest round's by rank, then the others with rank -1.
  absl::StatusOr<std::vector<Peer>> AlivePeers(const CallOptions& options = {}) const;

  // Waits for the round to end, and returns at once if it has: no change slips between calls. An
  // outage of the store is no change; see lease_state.
  absl::StatusOr<Change> WaitForChange(const Round& round, const CallOptions& options = {}) const;
  // The same by callback, which runs once at most. It gets Cancelled if the store is closed.
  Subscription SubscribeToChange(const Round& round,
                                 absl::AnyInvocable<void(absl::StatusOr<Change>)> callback) const;

  // kInDoubt: the store has been silent for a TTL, so peers may take this node for dead, but the
  // round stands until the store says otherwise. kLost: the node holds no lease.
  Session::State lease_state() const;
  // Calls back with the present state, and then with each change.
  Subscription SubscribeToLeaseState(absl::AnyInvocable<void(Session::State)> callback) const;
  // Calls back with the time before which the lease cannot run out, and again after each refresh.
  // Workers that must never run beside their successors have to stand still by then.
  Subscription SubscribeToLeaseDeadline(
      absl::AnyInvocable<void(std::chrono::steady_clock::time_point)> callback) const;

  // The next three are fenced: once the round is over, they change nothing and fail with
  // IsRoundOver. When several nodes ask together, the first one's is recorded. Messages are cut at
  // 1 KiB.

  // Ends the round, at no cost to the budget.
  absl::Status RequestRestart(const Round& round, std::string_view reason = {},
                              const CallOptions& options = {});
  // Ends the round and records the failure. If every member then comes back to SyncPeers, the job
  // spends one restart or, with none left, fails. If not, a lost node is to blame and it is free.
  // A node's latest report goes with its next SyncPeers even if another came first, and the job's
  // cause is chosen from all of them.
  absl::Status ReportFailure(const Round& round, WorkerFailure failure,
                             const CallOptions& options = {});
  // kCompleted and kFailed end the job for everyone; it is no error if a peer has just done the
  // same. kRunning only sets the message, and any other state is InvalidArgument.
  absl::Status SetStatus(const Round& round, JobState state, std::string_view message = {},
                         const CallOptions& options = {});

  // Says that this node's workers are saving their work after `signal`. No round forms until it has
  // synced again or left, however long that takes. If the round still runs, this ends it, and the
  // peers' Change has the signal.
  absl::Status GiveNotice(const Round& round, int signal, const CallOptions& options = {});

  // Says what holds on this node now, in place of what it said before. It does not wait: each kind
  // reaches the store soon, unless another node's is there.
  void SetActivity(const Round& round, std::vector<WorkerActivity> activity);
  // Calls back with the round's activity on all nodes, whenever that changes.
  Subscription SubscribeToActivity(
      absl::AnyInvocable<void(std::vector<WorkerActivity>)> callback) const;
  // For GetStacks. It also works once the round is over.
  absl::Status SaveStacks(const Round& round, const std::vector<StackGroup>& stacks,
                          const CallOptions& options = {});
  // For JobStatus::time: the workers have stood still for the last `span`. Where nodes report the
  // same time, it counts once.
  absl::Status RecordPause(const Round& round, Duration span, const CallOptions& options = {});

  // The record of this node's run until it leaves, even if a newer run has begun. Fails as
  // GetJobStatus does.
  absl::StatusOr<JobStatus> GetStatus(const CallOptions& options = {}) const;

  // Says that this node's work is done, then waits as WaitForChange does. The job completes when
  // all members have said so. From here on, this node's leaving or death does not end the round.
  // After a timeout or a stop it may already count as finished; calling again is safe.
  // This works on a store that is full too, but the node must then stay until the job has ended.
  absl::StatusOr<Change> Finish(const Round& round, const CallOptions& options = {});

  // Wait until all members have made the same call; AllGather returns their values (up to 64 KiB
  // each) by rank. A name can be used again and again. They end with IsRoundOver as soon as the
  // round does, unless all had come. A timeout names who is missing; the node still counts as
  // having come, and calling again resumes the wait, with the first value.
  //
  // The two share their names, of 1 to 255 bytes; use each from one thread at a time. They fail
  // with ResourceExhausted if the values are too large together. A timeout may be overrun by 2 s.
  absl::Status Barrier(const Round& round, std::string_view name, const CallOptions& options = {});
  absl::StatusOr<std::vector<std::string>> AllGather(const Round& round, std::string_view name,
                                                     std::string_view value,
                                                     const CallOptions& options = {});

  // Keys that belong to one round; the next starts with none. Set is fenced. Once the round is
  // over, Get and WaitFor still return what was set, and IsRoundOver for what was not.
  absl::Status Set(const Round& round, std::string_view key, std::string_view value,
                   const CallOptions& options = {});
  absl::StatusOr<std::optional<std::string>> Get(const Round& round, std::string_view key,
                                                 const CallOptions& options = {}) const;
  absl::StatusOr<std::string> WaitFor(const Round& round, std::string_view key,
                                      const CallOptions& options = {}) const;

  // Gives up this node's place and lease, and cancels a SyncPeers under way. It ends the round but
  // not the job. If it fails, the heartbeats have stopped all the same.
  absl::Status Leave(const CallOptions& options = {});

 private:
  friend class AsyncRound;
  class Impl;
  explicit Master(std::shared_ptr<Impl> impl);

  std::shared_ptr<Impl> impl_;
};

}  // namespace muster
