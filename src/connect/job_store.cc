#include <algorithm>
#include <utility>

#include "connect/hosting.h"
#include "connect/url.h"
#include "embedded/token.h"
#include "muster/connect.h"

namespace muster {

absl::StatusOr<JobStore> JobStore::Open(const JobStoreOptions& options) {
  JobStoreOptions node = options;
  if (node.url.empty() && node.alone) node.url = "memory://";
  // Otherwise an unset variable would leave every node waiting on a master of its own.
  if (node.url.empty() && !node.first_node) {
    return absl::InvalidArgumentError("no store is named: set url, alone or first_node");
  }
  if (node.min_nodes < 0 || node.max_nodes < 0 || node.host_timeout <= Duration::zero()) {
    return absl::InvalidArgumentError(
        "a number of nodes is negative, or host_timeout is not positive");
  }
  node.max_nodes = std::max(node.min_nodes, node.max_nodes);
  if (node.min_nodes == 0) node.min_nodes = node.max_nodes;
  const absl::StatusOr<StoreUrl> url = node.url.empty() ? StoreUrl() : ParseStoreUrl(node.url);
  if (!url.ok()) return url.status();
  if (url->scheme == StoreUrl::Scheme::kMemory && !node.alone) {
    return absl::InvalidArgumentError("other nodes cannot reach memory://, so it suits only one");
  }
  if (url->scheme != StoreUrl::Scheme::kHttp) {
    absl::StatusOr<Store> store = Connect(node.url, node.connect);
    if (!store.ok()) return store.status();
    JobStore opened(*std::move(store));
    opened.url_ = node.url;
    opened.token_ = node.connect.token;
    return opened;
  }

  if (absl::Status plain = CheckNoEtcdOptions(node.connect); !plain.ok()) return plain;
  // Once for the client and the server, since its file may be a pipe.
  const absl::StatusOr<std::string> token = embedded::ChosenToken(node.connect.token);
  if (!token.ok()) return token.status();
  node.connect.token = *token;
  absl::StatusOr<Hosting> hosting =
      node.url.empty() ? HostOnFreePort(node) : HostOrJoin(url->master, url->directory, node);
  if (!hosting.ok()) return hosting.status();
  JobStore opened(hosting->node.store());
  opened.node_ = std::make_shared<embedded::NodeLink>(hosting->node);
  opened.server_ = std::move(hosting->server);
  opened.url_ = node.url.empty() ? opened.server_->url() : node.url;
  opened.token_ = opened.server_ ? opened.server_->token() : *token;
  return opened;
}

absl::StatusOr<bool> JobStore::BeginGeneration(std::int64_t generation,
                                               const CallOptions& options) const {
  if (generation < 1) return absl::InvalidArgumentError("generations count from 1");
  return node_ ? node_->BeginGeneration(generation, options) : false;
}

void JobStore::Finish() const {
  if (node_) node_->Finish();
}

absl::Status JobStore::host_status() const {
  return node_ ? node_->host_status() : absl::OkStatus();
}

absl::Status JobStore::Close(const CallOptions& options) {
  store_.Close();
  return server_ ? server_->Drain(options) : absl::OkStatus();
}

}  // namespace muster
