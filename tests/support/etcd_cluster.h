#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/certificates.h"
#include "support/process.h"
#include "support/temp_dir.h"

namespace muster::test {

inline constexpr const char* kRootUser = "root";
inline constexpr const char* kRootPassword = "root-secret";

struct ClusterOptions {
  int members = 1;
  std::vector<std::string> flags{};  // Added to each member's command line.
  bool tls = false;
  bool client_certificates = false;  // Demand them. Implies tls.
  bool login = false;                // Turn on authentication, with kRootUser.
  std::optional<std::chrono::seconds> token_ttl{};
  // Unset: 100 ms for a single member, so that it starts fast, and otherwise etcd's own 1 s.
  std::optional<std::chrono::milliseconds> election_timeout{};
  bool peer_relays = false;  // Needed by Isolate.
};

// Real etcd members on loopback ports, healthy once constructed and killed on destruction. A member
// keeps its ports and data across restarts. Use it from one thread at a time. It throws, with the
// member's log, when etcd is missing or does not do as asked.
class EtcdCluster {
 public:
  explicit EtcdCluster(ClusterOptions options = {});
  ~EtcdCluster();

  int size() const { return options_.members; }
  std::string endpoint(int member = 0) const;  // "127.0.0.1:port", with or without TLS.
  std::vector<std::string> endpoints() const;
  std::string url() const;  // "etcd://" and the endpoints.
  const Certificates& certificates() const { return certificates_; }

  void Kill(int member = 0);  // SIGKILL
  void Stop(int member = 0);  // SIGTERM; etcd then waits up to 7 s for open streams.
  // Waits until the member is healthy, if with it there is a quorum.
  void Start(int member = 0);
  void Restart(int member = 0);  // Kill, then Start.
  void KillAll();
  void StartAll();  // Starts together all that are down, and waits until they are healthy.
  void Freeze(int member = 0);
  void Thaw(int member = 0);
  // Cuts a member off from its peers, but not from clients.
  void Isolate(int member);
  void Rejoin(int member);

  // These concern the members that are up: running, not frozen and not isolated.
  void WaitHealthy();
  int Leader();  // Waits until they have one.
  int Follower();

  // Each restarts the whole cluster on the same endpoints: empty, or as it was when saved.
  enum class ClusterId { kSame, kNew };
  void Wipe(ClusterId id = ClusterId::kSame);
  std::string SaveSnapshot();  // Returns the file's path.
  void RestoreSnapshot(const std::string& path, ClusterId id = ClusterId::kSame);

  // Adds a user who may read and write only the keys that begin with `prefix`.
  void AddUser(const std::string& name, const std::string& password, const std::string& prefix);
  // Runs etcdctl against the members that are up, as root and with certificates where needed.
  RunResult Etcdctl(const std::vector<std::string>& args, const std::string& input = "") const;
  // The sum of the series called `name` whose labels contain `label`, such as
  // Metric("grpc_server_started_total", R"(grpc_method="Txn")"). Throws if there is none.
  double Metric(std::string_view name, std::string_view label = "", int member = 0) const;
  std::string Log(int member = 0) const;  // Since the member's last start.

 private:
  struct Member;

  std::vector<Member*> MembersUp() const;
  std::vector<std::string> IdentityFlags(const Member& member) const;
  std::vector<std::string> Command(const Member& member) const;
  void Launch(Member& member);
  void EraseData(ClusterId id);
  void EnableLogin();
  void ApplyIsolation();
  RunResult EtcdctlAt(const std::vector<std::string>& endpoints, std::vector<std::string> args,
                      const std::string& input = "") const;

  ClusterOptions options_;
  TempDir dir_;
  Certificates certificates_;
  std::vector<std::unique_ptr<Member>> members_;
  int incarnation_ = 0, snapshots_ = 0;
  bool login_enabled_ = false;
};

}  // namespace muster::test
