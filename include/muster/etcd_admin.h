// Administers an etcd cluster: its members, its upkeep, and its users and roles.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "muster/etcd_client.h"

namespace muster {

struct EtcdAlarm {
  enum class Kind { kNoSpace = 1, kCorrupt = 2 };

  std::uint64_t member_id = 0;  // The member that raised it. It affects them all.
  Kind kind = Kind::kNoSpace;

  friend bool operator==(const EtcdAlarm&, const EtcdAlarm&) = default;
};

// What a role may do with a range of keys.
struct EtcdPermission {
  enum class Access { kRead, kWrite, kReadWrite };

  KeyRange keys;  // Whole keys: the client's directory or prefix is not put before them.
  Access access = Access::kRead;

  friend bool operator==(const EtcdPermission&, const EtcdPermission&) = default;
};

// Members whose compaction revisions are equal have the same history if their hashes are.
struct KeyspaceHash {
  std::uint32_t hash = 0;
  Revision compacted = 0;

  friend bool operator==(const KeyspaceHash&, const KeyspaceHash&) = default;
};

struct SnapshotInfo {
  std::int64_t bytes = 0;  // Of the file.
  std::string sha256{};    // In hex. Of the database, which is the file without its last 32 bytes.
};

// A cheap, copyable handle that shares a client's connection, login and retry policy. Every call
// blocks, and may be made from any thread. With authentication on, most need the root role.
//
// Reads are linearizable, and are retried. A change is sent again only if it certainly did not
// apply. If its reply is lost, the call reads the cluster's state: it succeeds if the change is
// there, and otherwise fails with IsOutcomeUnknown, since the change may yet apply. Any other error
// means that nothing changed. Each call says what it does if you repeat it.
class EtcdAdmin {
 public:
  // Fails as RetryingEtcdClient::Create does.
  static absl::StatusOr<EtcdAdmin> Create(EtcdOptions options);
  explicit EtcdAdmin(const RetryingEtcdClient& client) : client_(client) {}

  // Safe to repeat. A member that was added and has not started has no name yet.
  absl::StatusOr<std::vector<MemberInfo>> ListMembers(const CallOptions& options = {}) const;
  // Adds a voter, with URLs such as "http://host:2380". The quorum grows at once, so a cluster of
  // one stops until the new member runs: prefer AddLearner. Safe to repeat: AlreadyExists.
  absl::StatusOr<MemberInfo> AddMember(const std::vector<std::string>& peer_urls,
                                       const CallOptions& options = {}) const;
  // Adds a member that copies the data and has no vote. Safe to repeat: AlreadyExists.
  absl::StatusOr<MemberInfo> AddLearner(const std::vector<std::string>& peer_urls,
                                        const CallOptions& options = {}) const;
  // Gives a learner a vote. FailedPrecondition until it has caught up. Safe to repeat: succeeds.
  absl::Status PromoteMember(std::uint64_t id, const CallOptions& options = {}) const;
  // Replaces a voter's peer URLs. A learner is refused, because most releases of etcd would also
  // mark it as a voter. Safe to repeat: succeeds.
  absl::Status UpdateMember(std::uint64_t id, const std::vector<std::string>& peer_urls,
                            const CallOptions& options = {}) const;
  // Safe to repeat: NotFound.
  absl::Status RemoveMember(std::uint64_t id, const CallOptions& options = {}) const;
  // Makes that voter the leader. Safe to repeat: succeeds.
  absl::Status MoveLeader(std::uint64_t id, const CallOptions& options = {}) const;

  // Of the member at `endpoint`, which need not be among the client's. Safe to repeat.
  absl::StatusOr<EndpointStatus> Status(std::string_view endpoint,
                                        const CallOptions& options = {}) const;
  // Of the history of the member at `endpoint`, up to `revision`. Safe to repeat.
  absl::StatusOr<KeyspaceHash> HashKeys(std::string_view endpoint, Revision revision,
                                        const CallOptions& options = {}) const;
  // Shrinks the file of the member at `endpoint`, which serves nothing meanwhile. Give a large
  // database a long timeout. Safe to repeat, and is repeated if its reply is lost.
  absl::Status Defragment(std::string_view endpoint, const CallOptions& options = {}) const;
  // Safe to repeat.
  absl::StatusOr<std::vector<EtcdAlarm>> ListAlarms(const CallOptions& options = {}) const;
  // Safe to repeat: succeeds.
  absl::Status DisarmAlarm(const EtcdAlarm& alarm, const CallOptions& options = {}) const;
  // Writes a backup that etcd's `snapshot restore` reads, with mode 0600. It replaces the file at
  // `path` only once it is whole, on disk, and matches etcd's hash (or else DataLoss). Give a large
  // database a long timeout. Safe to repeat, and starts again if the transfer breaks.
  absl::StatusOr<SnapshotInfo> SaveSnapshot(const std::string& path,
                                            const CallOptions& options = {}) const;

  // Safe to repeat. It needs no login.
  absl::StatusOr<bool> IsAuthEnabled(const CallOptions& options = {}) const;
  // Needs a user "root" that has the role "root". Safe to repeat: succeeds.
  absl::Status EnableAuth(const CallOptions& options = {}) const;
  // Safe to repeat: succeeds.
  absl::Status DisableAuth(const CallOptions& options = {}) const;

  // Safe to repeat.
  absl::StatusOr<std::vector<std::string>> ListUsers(const CallOptions& options = {}) const;
  // Safe to repeat. NotFound if there is no such user.
  absl::StatusOr<std::vector<std::string>> RolesOf(std::string_view user,
                                                   const CallOptions& options = {}) const;
  // With no password, the user logs in by a client certificate only. A password cannot be read
  // back, so a lost reply is always IsOutcomeUnknown. Safe to repeat: AlreadyExists.
  absl::Status AddUser(std::string_view user, std::optional<std::string_view> password,
                       const CallOptions& options = {}) const;
  // A lost reply is always IsOutcomeUnknown. Clients keep the password that they were made with,
  // this one too. Safe to repeat: succeeds.
  absl::Status ChangePassword(std::string_view user, std::string_view password,
                              const CallOptions& options = {}) const;
  // Safe to repeat: NotFound.
  absl::Status DeleteUser(std::string_view user, const CallOptions& options = {}) const;
  // Safe to repeat: succeeds.
  absl::Status GrantRole(std::string_view user, std::string_view role,
                         const CallOptions& options = {}) const;
  // Safe to repeat: NotFound.
  absl::Status RevokeRole(std::string_view user, std::string_view role,
                          const CallOptions& options = {}) const;

  // Safe to repeat.
  absl::StatusOr<std::vector<std::string>> ListRoles(const CallOptions& options = {}) const;
  // Safe to repeat. NotFound if there is no such role.
  absl::StatusOr<std::vector<EtcdPermission>> PermissionsOf(std::string_view role,
                                                            const CallOptions& options = {}) const;
  // Safe to repeat: AlreadyExists.
  absl::Status AddRole(std::string_view role, const CallOptions& options = {}) const;
  // Its users lose it. Safe to repeat: NotFound.
  absl::Status DeleteRole(std::string_view role, const CallOptions& options = {}) const;
  // Replaces the role's access to exactly those keys. Safe to repeat: succeeds.
  absl::Status GrantPermission(std::string_view role, const EtcdPermission& permission,
                               const CallOptions& options = {}) const;
  // `keys` must be exactly a range that was granted. Safe to repeat: NotFound.
  absl::Status RevokePermission(std::string_view role, const KeyRange& keys,
                                const CallOptions& options = {}) const;

 private:
  RetryingEtcdClient client_;
};

}  // namespace muster
