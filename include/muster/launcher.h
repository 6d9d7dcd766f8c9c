// Runs one node of a training job: joins, starts its workers, and starts them again on any change.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/container.h"
#include "muster/master.h"
#include "muster/store.h"

namespace muster {

struct ConsoleOptions {
  // Before each line. It may use ${rank}, ${local_rank}, ${role_name} and ${hostname}.
  std::string prefix = "[rank ${rank}] ";
  std::vector<int> local_ranks{};  // The workers to show. Empty: all.
  bool show_stdout = true;
  bool show_stderr = true;
};

// Something that happened on this node. muster's own log shows the same events.
struct LaunchEvent {
  enum class Kind {
    kJoined,         // `rank` is that of the node's first worker.
    kWorkerStarted,  // With `rank` and `pid`.
    kWorkerEnded,    // With `rank` and `exit`, also if it was told to stop.
    kPaused,         // The node's lease is in doubt, so its workers stand still.
    kResumed,
    // The generation is over, and the node joins again unless the job ends. If a worker of this
    // node is the cause, `rank` and `exit` are its.
    kRestart,
    kJobEnded,             // `exit.code` is the job's.
    kJobEndedWithoutNode,  // The same, on a node that never ran a worker.
    kCause,       // Of the restart, as all nodes agree on it. `rank` is that of RestartCause.
    kHoldsUpJob,  // Others wait for the worker of `rank`, or it is stopped.
    kNotice,      // The workers get a signal, and time to save.
    kGraceOver,   // They have not stopped in time, and are killed.
    kUnfit,       // The node has failed its check.
  };

  Kind kind = Kind::kJoined;
  std::int64_t generation = 0;  // The node's latest, or 0.
  int rank = -1;
  int pid = 0;
  ExitStatus exit{};
  std::string message{};  // What happened and why, for people.
};

// "joined", "worker-started" and so on.
std::string_view ToString(LaunchEvent::Kind kind);

struct LaunchOptions {
  // Its `address` is where other nodes reach this one's workers, and may be a name; it has no port.
  // Empty: the address of the interface that leads to `store_url`. Its `rejoin_timeout` is raised
  // to grace_period + 10 s.
  MasterOptions node{};
  std::string store_url{};  // Only for addresses and ports: the store is Create's argument.
  std::optional<int> node_rank{};
  std::string value{};  // Added to what the peers are told about this node.

  std::vector<std::string> argv{};     // "${local_rank}" in it is replaced.
  int workers = 1;                     // On this node, up to 1,024; other nodes may have more.
  Environment env{};                   // On top of the inherited ones. The launcher's own win.
  std::vector<std::string> devices{};  // Shared out evenly, in FLAGS_selected_<device_kind>.
  std::string device_kind = "gpus";
  std::string role = "default";

  std::string log_dir{};  // Empty: no files.
  ConsoleOptions console{};

  Duration join_timeout{600'000};      // For each round. A spare waits for as long as the job runs.
  Duration finish_timeout = kForever;  // How long a node that is done waits for the rest.
  // How long workers stay paused once the lease is in doubt, before they are killed.
  Duration outage_limit{300'000};
  // Between TERM and KILL, and for the helpers of a worker that has succeeded.
  Duration grace_period{10'000};

  // Told whom the node waits for, on the callback thread; then std::nullopt, on another, when the
  // wait is over.
  std::function<void(const std::optional<Progress>&)> on_progress{};

  // Workers run on for outage_limit instead of pausing, and so may run beside their successors.
  bool run_in_doubt = false;
  // Called on Run's thread. It must not throw, and if it blocks for long the workers are paused.
  std::function<void(const LaunchEvent&)> on_event{};

  std::string run_id{};           // The workers' TORCHELASTIC_RUN_ID. Empty: the job's id.
  std::optional<bool> is_host{};  // Not for the Launcher: pass it on as JobStoreOptions::host.
  // The workers' MASTER_ADDR and MASTER_PORT. Empty and 0: rank 0's address, and a free port there.
  std::string master_addr{};
  int master_port = 0;
  // Set it to call JobStore::BeginGeneration. If master_port is the embedded master's, the workers
  // then use PyTorch's store on that master. Without it, or if it says no, they get a free port.
  std::function<absl::StatusOr<bool>(std::int64_t, const CallOptions&)> begin_generation{};

  // A worker has failed once others have waited this long for it, while it was stopped or wholly
  // idle. With 0 there is no limit, and Python workers are not looked into.
  Duration hang_timeout{300'000};
  Duration busy_timeout{};  // The same, whatever it was doing. 0: no limit.
  // Takes the place of grace_period after Stop(SIGTERM) on any node, and after a drain. With
  // kForever, a node that was not itself told to stop allows five minutes.
  Duration preemption_grace = kForever;
  std::vector<int> fatal_exit_codes{};  // These fail the job, whatever restarts are left.
  // A shell line that runs before the node joins, and again after it was at fault. If that fails or
  // outlasts join_timeout, the node takes no rank.
  std::string node_check{};

  // Python modules. Each worker has a standby that has imported them, and that takes its place at a
  // restart. `argv` must start Python.
  std::vector<std::string> preload{};
  // A shell line that gets each JobEvent as JSON on its stdin, on one of the nodes that have it.
  std::string event_command{};
  // Started if this process is killed, with three more arguments for ReleaseDeadNode, as in
  // {"muster", "release", "--master", url, "--"}. Without it the other nodes wait for the TTL.
  std::vector<std::string> release_command{};
  Environment release_env{};  // On top of this process's. It is the place for secrets.
};

// Options from a command line and an environment, as the users of muster, torchrun, Paddle, Slurm
// and Kubernetes write them. `words` are flags, an optional "--", and the workers' command. A flag
// goes before a variable, and a variable before what the scheduler says. store_url is left empty if
// no store is named. InvalidArgument names the flag or variable that is bad, unknown or has no
// counterpart in muster; --help and --dry-run are refused too. Thread-safe.
absl::StatusOr<LaunchOptions> ParseLaunchOptions(const std::vector<std::string>& words,
                                                 const Environment& env);

// Ends the lease of a launcher that was killed on this machine, as soon as its workers are gone
// too. FailedPrecondition if that is not so by the timeout, or a minute. NotFound if it has none.
absl::Status ReleaseDeadNode(const Store& store, std::string_view job, std::string_view node,
                             std::string_view launcher_id, const CallOptions& options = {});

struct RunOptions {
  std::stop_token stop{};  // Stops the workers, with their grace period, and leaves the job.
};

struct LaunchResult {
  // 0 if every worker of the job succeeded. Otherwise the first failed worker's code (128 + N after
  // signal N), or 1 if it hung or the job was ended from outside. If output was lost it is 74 in
  // place of 0, or 141 if the console's reader went away, which also makes the node leave the job.
  int exit_code = 0;
  std::optional<WorkerFailure> failure{};
  std::string report{};  // Why the job failed, for people. It is the same on every node.
};

// Workers get torchrun's and Paddle's variables and MUSTER_GENERATION, and inherit no token or
// password. Each reads this process's stdin from its start, and runs under a guard as in a
// Container. Their output goes to this process's stdout and stderr, and what the launcher itself
// has to say to the log. It installs no signal handler. Thread-safe.
class Launcher {
 public:
  // Checks the options, makes the log folder and looks for the program (NotFound or
  // PermissionDenied). It does not use the store.
  static absl::StatusOr<Launcher> Create(const Store& store, LaunchOptions options);

  Launcher(Launcher&& other) noexcept;
  Launcher& operator=(Launcher&& other) noexcept;
  ~Launcher();  // Not during Run.

  // Takes part in the job until it ends; a job that fails is a result, not an error. On return the
  // workers are gone and their output is written, however slow its reader. The node has left if the
  // store could be reached; if not, its lease runs out. It fails as SyncPeers does, or:
  //   Cancelled           a stop or Kill
  //   DeadlineExceeded    join_timeout or finish_timeout; IsUnreachable if the store is the cause
  //   InvalidArgument     a node's address is of no use to the others
  //   FailedPrecondition  it was called before, or the job's only node failed its check
  //   ResourceExhausted   a limit on threads or descriptors, which it names
  //   Internal            a worker outlived SIGKILL, and is still there
  absl::StatusOr<LaunchResult> Run(const RunOptions& options = {});

  // A notice: as a stop of Run, but all the job's workers get `signal`, and after SIGTERM they have
  // preemption_grace. It does not wait.
  void Stop(int signal);
  // As a stop of Run, but the workers get no grace period. It does not wait. Before Run, it makes
  // Run fail with Cancelled.
  void Kill();
  // Passes a signal to the workers that are running, if any. A number that is no signal is ignored.
  void Signal(int signal);

 private:
  class Impl;
  explicit Launcher(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace muster
