// Opens a store by its URL, hosting it first if that falls to this node.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "muster/etcd_client.h"
#include "muster/http_server.h"
#include "muster/store.h"

namespace muster {

struct ConnectOptions {
  RetryPolicy retry{};
  // These three are for etcd, and are refused with any other store.
  std::optional<TlsOptions> tls{};
  std::string user{};
  std::string password{};
  std::string token{};  // For the embedded master. Other stores ignore it.
};

//   etcd://a:2379,b:2379[/directory]   an etcd cluster
//   [http://]host:port[/directory]     the embedded master
//   memory://                          a new, empty store in this process
//
// It does not dial, so it fails only on a bad URL or options.
absl::StatusOr<Store> Connect(std::string_view url, const ConnectOptions& options = {});

struct JobStoreOptions {
  // As for Connect. If empty, this node is the first of its job, and hosts on a free port with a
  // fresh token.
  std::string url{};
  bool alone = false;  // The job has one node. With no URL it then uses no network at all.
  // With no URL: where to listen. Empty is the address of the default route's interface.
  std::string host{};
  ConnectOptions connect{};
  CallOptions call{};  // Bounds the wait for a name to resolve, and for the port to be free.
  // The job's id. With it, a node does not join a master that a node of another job hosts, and that
  // is about to end: it waits for its own. Set it wherever jobs may follow one another on a port.
  std::string job{};
};

// The store for one node of a job. Given an embedded master's URL, the node that has that address
// hosts it, unless something answers there already; of several on one machine, one wins.
//
//   auto job_store = JobStore::Open({.url = "node0:29400"});
//   auto master = Master::Create(job_store->store(), {..., .hosts_store = job_store->is_host()});
//   ...
//   job_store->Close();
class JobStore {
 public:
  // Fails as Connect and HttpStoreServer::Start do, with InvalidArgument for a wildcard address,
  // and with IsUnreachable if the name never resolves or the port stays in other use.
  static absl::StatusOr<JobStore> Open(const JobStoreOptions& options);

  const Store& store() const { return store_; }
  // Whether the embedded master runs in this object. Destroying it then stops the master at once.
  bool is_host() const { return server_.has_value(); }
  // What other nodes connect with.
  const std::string& url() const { return url_; }
  const std::string& token() const { return token_; }

  // A shell command that runs `argv` with MUSTER_TOKEN set. Show it to the user; never log it.
  std::string JoinCommand(const std::vector<std::string>& argv) const;

  // Closes the store. A host then waits until everyone else is done with it, as
  // HttpStoreServer::Drain does.
  absl::Status Close(const CallOptions& options = {});

 private:
  JobStore(Store store, std::string url, std::string token, std::optional<HttpStoreServer> server);

  std::optional<HttpStoreServer> server_;
  Store store_;
  std::string url_;
  std::string token_;
};

}  // namespace muster
