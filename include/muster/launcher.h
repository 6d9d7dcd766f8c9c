// Runs one node of a training job: joins, starts its workers, and starts them again on any change.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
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

struct LaunchOptions {
  // Its `address` is where other nodes reach this one's workers, and may be a name. Empty: the
  // address of the interface that leads to `store_url`.
  MasterOptions node{};
  std::string store_url{};
  std::optional<int> node_rank{};
  std::string value{};  // Added to what the peers are told about this node.

  std::vector<std::string> argv{};     // "${local_rank}" in it is replaced.
  int workers = 1;                     // On this node, up to 1,024; other nodes may have more.
  Environment env{};                   // On top of the inherited variables.
  std::vector<std::string> devices{};  // Shared out evenly, in FLAGS_selected_<device_kind>.
  std::string device_kind = "gpus";
  std::string role = "default";

  std::string log_dir{};  // Empty: no files.
  ConsoleOptions console{};

  Duration join_timeout{600'000};      // For each round. A spare waits for as long as the job runs.
  Duration finish_timeout = kForever;  // How long a node that is done waits for the rest.
  // How long workers run on once the lease is in doubt. With 0 they are stopped then.
  Duration outage_limit{300'000};
  Duration grace_period{10'000};  // Between TERM and KILL.

  // Told whom the node waits for, and then nothing when the wait is over. From any thread.
  std::function<void(const std::optional<Progress>&)> on_progress{};
};

struct LaunchResult {
  // 0 if every worker of the job succeeded. Otherwise the first failed worker's code (128 + N after
  // signal N), or 1 if the job was ended from outside.
  int exit_code = 0;
  std::optional<WorkerFailure> failure{};
  std::string report{};  // Why the job failed, for people. It is the same on every node.
};

// Workers get torchrun's and Paddle's variables, and MUSTER_GENERATION. Their output goes to this
// process's stdout and stderr, and what the launcher itself has to say to the log. It installs no
// signal handler. Thread-safe.
class Launcher {
 public:
  // Checks the options, makes the log folder and looks for the program (NotFound or
  // PermissionDenied). It does not use the store.
  static absl::StatusOr<Launcher> Create(const Store& store, LaunchOptions options);

  Launcher(Launcher&& other) noexcept;
  Launcher& operator=(Launcher&& other) noexcept;
  ~Launcher();  // Not during Run.

  // Takes part in the job until it ends; a job that fails is a result, not an error. Call it once.
  // However it returns, the workers are gone and the node has left. It fails as SyncPeers does, or:
  //   Cancelled          `stop` or Kill
  //   DeadlineExceeded   join_timeout or finish_timeout; IsUnreachable if the store is the cause
  //   InvalidArgument    a node's address is of no use to the others
  absl::StatusOr<LaunchResult> Run(std::stop_token stop = {});

  // As a stop of Run, but the workers get no grace period. It does not wait.
  void Kill();
  // Passes a signal to the workers that are running, if any.
  void Signal(int signal);

 private:
  class Impl;
  explicit Launcher(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace muster
