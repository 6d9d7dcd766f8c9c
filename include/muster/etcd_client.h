// The etcd v3 client.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "muster/store.h"

namespace muster {

// PEM files. With no CA, the system's are trusted. They are read again for each new connection.
struct TlsOptions {
  std::string ca_file{};
  std::string cert_file{};  // With key_file: the client's certificate.
  std::string key_file{};
  std::string server_name{};  // The name to verify, if not the endpoint's host.
};

struct EtcdOptions {
  // Required. Each is one endpoint or several with commas or semicolons: "host", "host:2379",
  // "[::1]:2379", "unix:path", or the name of SRV records, "_etcd-client._tcp.example.com".
  // "http://" forces plain text and "https://" TLS; with "etcd://" or no scheme, TLS is used if
  // `tls` is set. "etcd://a,b/dir" also puts every key under "/dir/".
  std::vector<std::string> endpoints{};
  RetryPolicy retry{};
  std::optional<TlsOptions> tls{};
  std::string user{};
  std::string password{};
  // Where exactly-once writes keep their receipts. The default lies outside the endpoints'
  // directory if the user may write there; any other lies inside. No client shows or writes them.
  std::string receipt_prefix = "/muster/v1/receipts/";
  // Larger requests are refused without being sent. Match etcd's --max-request-bytes.
  std::size_t max_request_bytes = std::size_t{1536} << 10;
  // Concurrent exactly-once puts travel in one transaction, and so share a revision.
  bool batch_puts = false;
  // If not zero: how often to read the member list, and add its client URLs to the endpoints.
  Duration follow_members{};
  // gRPC's channel arguments, such as {"grpc.keepalive_time_ms", "10000"}. They replace muster's
  // own. A value that reads as an integer is passed as one.
  std::map<std::string, std::string> channel_arguments{};
};

// Fills what `options` leaves empty from ETCDCTL_ENDPOINTS, _CACERT, _CERT, _KEY, _USER ("name" or
// "name:password"), _PASSWORD, _INSECURE_TRANSPORT, _DISCOVERY_SRV, _DISCOVERY_SRV_NAME and
// _INSECURE_DISCOVERY. Fails on a value that is malformed or asks for what muster does not do, and
// names the variable. Not while another thread sets variables.
absl::StatusOr<EtcdOptions> EtcdOptionsFromEnvironment(EtcdOptions options = {});

struct MemberInfo {
  std::uint64_t id = 0;
  std::string name{};
  std::vector<std::string> urls{};  // For clients.
  bool learner = false;
  std::vector<std::string> peer_urls{};  // For the other members.
};

struct EndpointStatus {
  std::string endpoint{};
  absl::Status error{};  // Why it cannot be used. The fields below are then empty.
  std::uint64_t member_id = 0;
  std::uint64_t leader_id = 0;  // 0: it knows of no leader, or is `restricted`.
  std::string version{};
  Revision revision = 0;
  std::int64_t database_bytes = 0;
  std::chrono::microseconds latency{};
  std::vector<std::string> alarms{};  // "NOSPACE", "CORRUPT".
  bool has_leader = false;
  bool learner = false;
  // It works, but keeps its status from this user, so most of the other fields are empty.
  bool restricted = false;
  std::int64_t database_bytes_in_use = 0;  // What a defragmentation would leave.
  std::uint64_t raft_term = 0;
  std::uint64_t raft_index = 0;
};

// A Store, plus what only etcd can do, under the same rules for threads and failures. It adds no
// state, so copying it to a Store is safe. Never assign another store to it through a Store&.
class RetryingEtcdClient final : public Store {
 public:
  // Checks the options and reads the TLS files; the error names what is wrong. It does not dial:
  // the first call does.
  static absl::StatusOr<RetryingEtcdClient> Create(EtcdOptions options);

  [[nodiscard]] RetryingEtcdClient WithPrefix(std::string_view prefix) const;
  [[nodiscard]] RetryingEtcdClient WithDirectory(std::string_view directory = "backends") const;
  [[nodiscard]] RetryingEtcdClient WithRetry(const RetryPolicy& policy) const;

  // The range as it was at `revision`, which must be positive, or IsCompacted.
  absl::StatusOr<ListResult> ListAt(const KeyRange& range, Revision revision,
                                    const ListOptions& options = {}) const;

  // Discards the history before `revision`. If it is already gone, that is not an error.
  absl::Status Compact(Revision revision, const CallOptions& options = {}) const;

  // The cluster as the member in use knows it.
  absl::StatusOr<std::vector<MemberInfo>> Members(const CallOptions& options = {}) const;

  // Asks every endpoint once, all at the same time, for the attempt timeout at most. An endpoint's
  // failure is in its own entry; the call fails only if it is stopped or the client is closed.
  absl::StatusOr<std::vector<EndpointStatus>> Health(const CallOptions& options = {}) const;

  // The same without blocking, as Store's are.
  void ListAtAsync(const KeyRange& range, Revision revision, const ListOptions& options,
                   Done<ListResult> done) const;
  void CompactAsync(Revision revision, const CallOptions& options, StatusDone done) const;
  void MembersAsync(const CallOptions& options, Done<std::vector<MemberInfo>> done) const;
  void HealthAsync(const CallOptions& options, Done<std::vector<EndpointStatus>> done) const;

 private:
  explicit RetryingEtcdClient(const Store& store);
};

}  // namespace muster
