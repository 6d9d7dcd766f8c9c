// A job's node as a client of the embedded master: its store, and the calls in node_calls.h.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "io/host_port.h"
#include "muster/store.h"

namespace muster::embedded {

class MasterLink;

// As in JobStoreOptions and ConnectOptions.
struct NodeOptions {
  std::string token{};
  RetryPolicy retry{};
  std::string job{};
  int min_nodes = 0;
  int max_nodes = 0;
  Duration host_timeout = kForever;
};

// Thread-safe. Its methods are those of JobStore.
class NodeLink {
 public:
  // It does not dial.
  static absl::StatusOr<NodeLink> Create(const core::HostPort& master, const std::string& directory,
                                         const NodeOptions& options);

  const Store& store() const { return store_; }
  absl::StatusOr<bool> BeginGeneration(std::int64_t generation, const CallOptions& call) const;
  void Finish() const;
  absl::Status host_status() const;

 private:
  class HostMonitor;

  NodeLink(Store store, MasterLink& link, const HostMonitor& monitor, bool has_job)
      : store_(std::move(store)), link_(&link), monitor_(&monitor), has_job_(has_job) {}

  template <class Call>
  absl::StatusOr<typename Call::Answer> Ask(const Call& call, const CallOptions& options) const;

  Store store_;
  // The store's connection owns these two.
  MasterLink* link_;
  const HostMonitor* monitor_;
  bool has_job_;
};

}  // namespace muster::embedded
