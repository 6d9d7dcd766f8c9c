#pragma once

#include <cstddef>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "cli/arguments.h"
#include "muster/etcd_client.h"
#include "muster/store.h"

namespace muster::cli {

// What a command works with: its arguments, and what the shared options come to.
class Invocation {
 public:
  // Checks the shared options and applies --log-level.
  static absl::StatusOr<Invocation> Create(Arguments arguments, std::stop_token stop);

  const Arguments& arguments() const { return arguments_; }
  // --timeout if it was given, and a token that a signal stops. See StopOnSignal.
  const CallOptions& call() const { return call_; }
  std::size_t max_request_bytes() const { return max_request_bytes_; }

  // The store that the options or variables name, opened on first use.
  absl::StatusOr<Store> OpenStore();
  // The same store, or an error if it is not etcd.
  absl::StatusOr<RetryingEtcdClient> OpenEtcd();
  // main calls this once the command has returned, so that its receipts leave the store.
  void CloseStore();

 private:
  Invocation() = default;

  // From --master or MUSTER_MASTER, unless --endpoints overrides it.
  std::optional<std::string> MasterUrl() const;

  Arguments arguments_;
  CallOptions call_;
  std::size_t max_request_bytes_ = EtcdOptions{}.max_request_bytes;
  std::optional<Store> store_;
  std::optional<RetryingEtcdClient> etcd_;
};

}  // namespace muster::cli
