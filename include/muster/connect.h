// Opens a store by its URL, hosting it first if that falls to this node.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "muster/etcd_client.h"
#include "muster/http_server.h"
#include "muster/store.h"

namespace muster {
namespace embedded {
class NodeLink;
}

struct ConnectOptions {
  RetryPolicy retry{};
  // These three are for etcd, and are refused with any other store.
  std::optional<TlsOptions> tls{};
  std::string user{};
  std::string password{};
  // For the embedded master; others ignore it. If empty, it comes from MUSTER_TOKEN or
  // MUSTER_TOKEN_FILE, or else, once a master asks for one, from ~/.config/muster/token.
  std::string token{};
};

//   etcd://a:2379,b:2379[/directory]   an etcd cluster
//   [http://]host:port[/directory]     the embedded master
//   memory://                          a new, empty store in this process
//
// A directory puts every key under "/directory/"; keys lose a leading '/', and keep their dots. It
// does not dial, so it fails only on a bad URL or options. Thread-safe.
absl::StatusOr<Store> Connect(std::string_view url, const ConnectOptions& options = {});

struct JobStoreOptions {
  std::string url{};   // As for Connect. Required, unless `alone` or `first_node` is set.
  bool alone = false;  // The job has one node. With no URL it then uses no network at all.
  // With no URL: host on a free port, with a fresh token unless one is given.
  bool first_node = false;
  // Where the first node listens. Empty: the address of the default route's interface.
  std::string listen_host{};
  ConnectOptions connect{};
  CallOptions call{};  // Bounds the wait for a name to resolve, and for the port to be free.
  // The job's id. With it, a node does not join a master that a node of another job hosts, and that
  // is about to end: it waits for its own. Set it wherever jobs may follow one another on a port.
  std::string job{};
  bool no_auth = false;  // As in HttpServerOptions, if this node hosts.
  // Whether this node hosts the master at `url`. Unset: if the address is its own. True: also if it
  // is a wildcard, or that of a proxy or NAT in front of this node. False: never, as suits a master
  // that `muster serve` runs.
  std::optional<bool> host{};
  // The job's size. With it, the job can share a master that a node of another job hosts.
  int min_nodes = 0;
  int max_nodes = 0;
  // If set, the store is closed once the node that hosts the master has stopped, or has not
  // answered for this long. See host_status. A master that no node hosts is waited for as ever.
  Duration host_timeout = kForever;
};

// The store for one node of a job. Given an embedded master's URL, the node that has that address
// hosts it, unless something answers there already; of several on one machine, one wins.
// Thread-safe.
//
//   auto job_store = JobStore::Open({.url = "node0:29400", .job = "j"});
//   auto master = Master::Create(job_store->store(),
//                                {.job = "j", .hosts_store = job_store->hosts_store()});
//   ...
//   job_store->Finish();
//   job_store->Close();
class JobStore {
 public:
  // Fails as Connect and HttpStoreServer::Start do, with InvalidArgument for a wildcard address
  // without `host`, and with IsUnreachable if the name never resolves or the port stays in other
  // use.
  static absl::StatusOr<JobStore> Open(const JobStoreOptions& options);

  // A master that runs here lasts as long as the JobStore, not as long as this handle.
  Store store() const { return store_; }
  // Whether the embedded master runs in this object. Destroying it then stops the master.
  bool hosts_store() const { return server_.has_value(); }
  // What other nodes connect with. The token is empty if this node neither hosts nor was given one.
  std::string url() const { return url_; }
  std::string token() const { return token_; }

  // For a launcher whose workers want PyTorch's TCPStore on the master's port. Every node calls it
  // after each round, before it starts its workers. True: the master serves that store, with no key
  // of an earlier generation. False: another job has the port, or this is no embedded master, or
  // `job` is not set. All nodes of a generation get the same answer.
  absl::StatusOr<bool> BeginGeneration(std::int64_t generation,
                                       const CallOptions& options = {}) const;

  // Says that this run of the job is over for every node. A node that comes later with the same id
  // then waits for the next run's master, however long this one's host stays.
  void Finish() const;

  // IsUnreachable, and says why, if host_timeout has closed the store. Otherwise OK.
  absl::Status host_status() const;

  // Closes the store, so leave first. A host then waits until everyone else is done with it, and
  // fails, as HttpStoreServer::Drain does.
  absl::Status Close(const CallOptions& options = {});

 private:
  explicit JobStore(Store store) : store_(std::move(store)) {}

  std::optional<HttpStoreServer> server_;
  Store store_;
  std::shared_ptr<const embedded::NodeLink> node_;  // Null unless the master is an embedded one.
  std::string url_;
  std::string token_;
};

}  // namespace muster
