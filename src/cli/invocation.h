#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/arguments.h"
#include "muster/connect.h"
#include "muster/etcd_client.h"
#include "muster/launcher.h"
#include "muster/store.h"

namespace muster::cli {

using core::Arguments;

// What a command works with: its arguments, and what the shared options come to.
class Invocation {
 public:
  // Checks the shared options and applies --log-level.
  static absl::StatusOr<Invocation> Create(Arguments arguments);

  const Arguments& arguments() const { return arguments_; }
  // --timeout if it was given, and a token that a signal stops. See StopOnSignals.
  const CallOptions& call() const { return call_; }
  void ForgetTimeout() { call_.timeout.reset(); }
  std::size_t max_request_bytes() const { return max_request_bytes_; }
  // An argument, or all of stdin if it is "-".
  absl::StatusOr<std::string> TextOrStdin(std::string_view name) const;

  // Before the store is opened: the one to use if no option names another.
  void OfferStore(const core::Value& url) {
    if (!arguments_.Get("endpoints")) arguments_.Offer("master", url);
  }
  // The store that the options or variables name, opened on first use.
  absl::StatusOr<Store> OpenStore();
  // The same store, or an error if no other process could see it.
  absl::StatusOr<Store> OpenSharedStore();
  // The same store, or an error if it is not etcd.
  absl::StatusOr<RetryingEtcdClient> OpenEtcd();
  // The store for a node of a job, which `command` joins. This process may host it, and if none is
  // named it does, and shows how the others join. Calling it again gives the same store.
  absl::StatusOr<Store> OpenJobStore(std::string_view command, const LaunchOptions& options);
  // As JobStore's. On etcd there is nothing to do.
  absl::StatusOr<bool> BeginGeneration(std::int64_t generation, const CallOptions& call) const {
    return job_store_ ? job_store_->BeginGeneration(generation, call) : false;
  }
  void FinishJob() const {
    if (job_store_) job_store_->Finish();
  }
  // Has this program end the node's lease if it is killed, on the store that is open.
  void SetReleaseCommand(LaunchOptions& options) const;
  // If the node that hosts the master is gone, that is the cause of any `error`.
  absl::Status CauseOf(const absl::Status& error) const;
  // Whether the store is given as a plain host:port, where a job's own node may host it.
  bool NamesNodesMaster() const;
  bool hosts_store() const { return job_store_ && job_store_->hosts_store(); }
  // main calls this once the command has returned, so that its receipts leave the store. A host
  // goes on serving until the others are done.
  void CloseStore(int exit_code);

 private:
  Invocation() = default;

  // From --master or MUSTER_MASTER, unless --endpoints overrides it.
  std::optional<std::string> MasterUrl() const;

  Arguments arguments_;
  CallOptions call_;
  std::size_t max_request_bytes_ = EtcdOptions{}.max_request_bytes;
  std::optional<absl::StatusOr<ConnectOptions>> connect_;
  std::string etcd_user_, etcd_password_;
  std::optional<JobStore> job_store_;
  std::optional<Store> store_;
  std::optional<RetryingEtcdClient> etcd_;
};

}  // namespace muster::cli
