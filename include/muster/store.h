// A key-value store with transactions, leases and watches, whose every call is retried safely.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "muster/call.h"
#include "muster/errors.h"
#include "muster/kv.h"
#include "muster/update.h"
#include "muster/watch.h"

namespace muster {
namespace core {
struct StoreState;
}  // namespace core

struct GetOptions {
  CallOptions call{};
  bool serializable = false;  // As in Query.
};

struct ListOptions {
  std::int64_t limit = 0;  // 0: all.
  SortBy sort_by = SortBy::kKey;
  Order order = Order::kAscending;
  bool keys_only = false;
  bool count_only = false;
  bool skip_first = false;  // Leaves out the key that equals the prefix, or the range's start.
  CallOptions call{};
  // These are as in Query.
  Revision max_create_revision = 0;
  Revision min_create_revision = 0;
  Revision max_mod_revision = 0;
  Revision min_mod_revision = 0;
  bool serializable = false;
};

struct ScanOptions {
  bool keys_only = false;
  CallOptions call{};  // For each page.
  bool serializable = false;
};

struct WriteOptions {
  bool previous = false;               // Return what was replaced or deleted.
  std::optional<Delivery> delivery{};  // Unset: the policy's.
  CallOptions call{};
};

struct PutOptions {
  LeaseId lease = LeaseId::kNone;  // The key is deleted when this lease ends.
  bool previous = false;
  std::optional<Delivery> delivery{};
  CallOptions call{};
  // Keep the key's value, or its lease; give an empty value, or no lease. InvalidArgument if there
  // is no such key.
  bool ignore_value = false;
  bool ignore_lease = false;
};

struct GrantOptions {
  LeaseId id = LeaseId::kNone;  // A positive id of your choice; AlreadyExists if it is in use.
  CallOptions call{};
};

struct TimeToLiveOptions {
  bool keys = false;  // Also list the lease's keys.
  CallOptions call{};
};

struct ConnectionState {
  enum class Phase {
    kIdle,          // Nothing has been asked yet.
    kConnecting,    // Looking for a member to talk to.
    kConnected,     // The member in use is not known to be in trouble.
    kDegraded,      // Members answer, but none has a leader.
    kDisconnected,  // No member answers.
    kClosed,
  };

  Phase phase = Phase::kIdle;
  std::string endpoint{};             // The member in use, if any.
  std::string detail{};               // What is wrong, for people.
  std::optional<Duration> silence{};  // Since the last answer: the most that a view can be behind.
};

// A cheap, copyable handle. Copies and views share one connection, and may be used from any thread
// but not in a forked child (FailedPrecondition).
//
// Reads are linearizable by default. A call is retried until it succeeds, meets a permanent error,
// is stopped, or runs out of time or attempts (IsUnreachable). With the default Delivery a write
// applies once and its answer is true. A write that fails did not apply, unless the error
// IsOutcomeUnknown. An empty key, a request past the size limit or a bad policy is InvalidArgument.
// After a stop or Close, calls fail with Cancelled.
class Store {
 public:
  // A move copies, so that no handle is ever empty.
  Store(const Store&) = default;
  Store& operator=(const Store&) = default;

  absl::StatusOr<GetResult> Get(std::string_view key, const GetOptions& options = {}) const;

  // From etcd, a large listing is fetched in pages, all at one revision.
  absl::StatusOr<ListResult> List(const KeyRange& range, const ListOptions& options = {}) const;
  absl::StatusOr<ListResult> GetPrefix(std::string_view prefix,
                                       const ListOptions& options = {}) const;

  // Hands each key to `visit`, in key order and on the caller's thread, until it returns false.
  // It holds one page at a time. Returns the revision that was read, or IsCompacted if it went
  // away. On an error, some keys may have been visited.
  absl::StatusOr<Revision> Scan(const KeyRange& range, absl::AnyInvocable<bool(KeyValue)> visit,
                                const ScanOptions& options = {}) const;

  // No write that has been answered has a higher revision. It needs the right to read the view's
  // lowest key.
  absl::StatusOr<Revision> CurrentRevision(const CallOptions& options = {}) const;

  // IsLeaseLost if the lease is gone.
  absl::StatusOr<WriteResult> Put(std::string_view key, std::string_view value,
                                  const PutOptions& options = {}) const;

  // Deleting what is absent is not an error: the count is 0. The empty prefix is every key of the
  // view; in a directory, so are "/" and ".".
  absl::StatusOr<WriteResult> Delete(std::string_view key, const WriteOptions& options = {}) const;
  absl::StatusOr<WriteResult> DeletePrefix(std::string_view prefix,
                                           const WriteOptions& options = {}) const;
  absl::StatusOr<WriteResult> DeleteRange(KeyRange range, const WriteOptions& options = {}) const;

  // Puts `desired` if the key holds `expected`, or with no `expected`, if it is absent. A refusal
  // is not an error.
  absl::StatusOr<CasResult> CompareAndSwap(std::string_view key,
                                           std::optional<std::string_view> expected,
                                           std::string_view desired,
                                           const PutOptions& options = {}) const;

  // Conditions that do not hold are not an error: see TxnResult::succeeded. InvalidArgument for a
  // transaction that breaks Txn's rules. `options.previous` applies to every step.
  absl::StatusOr<TxnResult> Commit(Txn txn, const WriteOptions& options = {}) const;

  // Runs `change` on the caller's thread, and commits its writes if no key that it read has changed
  // since. Otherwise it runs `change` again, until the timeout. An error from `change` is returned,
  // with nothing written. The writes apply once: kAtLeastOnce counts as kExactlyOnce. No async
  // twin.
  absl::StatusOr<UpdateResult> Update(absl::FunctionRef<absl::Status(Updater&)> change,
                                      const UpdateOptions& options = {}) const;

  // Nothing keeps this lease alive; a Session does. One granted by a call that failed just expires.
  absl::StatusOr<Lease> GrantLease(std::chrono::seconds ttl,
                                   const GrantOptions& options = {}) const;
  // These two fail with IsLeaseLost if the lease is gone.
  absl::StatusOr<Lease> RefreshLease(LeaseId id, const CallOptions& options = {}) const;
  absl::StatusOr<LeaseInfo> TimeToLive(LeaseId id, const TimeToLiveOptions& options = {}) const;
  // Ends the lease and deletes its keys. One that is already gone is not an error.
  absl::Status RevokeLease(LeaseId id, const CallOptions& options = {}) const;
  // All of the store's, whatever the view, in order of id. On etcd, as the member in use knows
  // them, and with those of other clients' receipts.
  absl::StatusOr<std::vector<LeaseId>> ListLeases(const CallOptions& options = {}) const;

  // The same requests without blocking. Arguments are copied before they return. Requests in flight
  // together may apply in any order. They do not keep the connection open: hold a Store.
  void GetAsync(std::string_view key, const GetOptions& options, Done<GetResult> done) const;
  void ListAsync(const KeyRange& range, const ListOptions& options, Done<ListResult> done) const;
  void GetPrefixAsync(std::string_view prefix, const ListOptions& options,
                      Done<ListResult> done) const;
  void CurrentRevisionAsync(const CallOptions& options, Done<Revision> done) const;
  void PutAsync(std::string_view key, std::string_view value, const PutOptions& options,
                Done<WriteResult> done) const;
  void DeleteAsync(std::string_view key, const WriteOptions& options, Done<WriteResult> done) const;
  void DeletePrefixAsync(std::string_view prefix, const WriteOptions& options,
                         Done<WriteResult> done) const;
  void DeleteRangeAsync(KeyRange range, const WriteOptions& options, Done<WriteResult> done) const;
  void CompareAndSwapAsync(std::string_view key, std::optional<std::string_view> expected,
                           std::string_view desired, const PutOptions& options,
                           Done<CasResult> done) const;
  void CommitAsync(Txn txn, const WriteOptions& options, Done<TxnResult> done) const;
  void GrantLeaseAsync(std::chrono::seconds ttl, const GrantOptions& options,
                       Done<Lease> done) const;
  void RefreshLeaseAsync(LeaseId id, const CallOptions& options, Done<Lease> done) const;
  void TimeToLiveAsync(LeaseId id, const TimeToLiveOptions& options, Done<LeaseInfo> done) const;
  void RevokeLeaseAsync(LeaseId id, const CallOptions& options, StatusDone done) const;
  void ListLeasesAsync(const CallOptions& options, Done<std::vector<LeaseId>> done) const;

  // These return at once; errors come through the watch. See Done for the callback's thread.
  Watcher Watch(KeyRange range, const WatchOptions& options = {}) const;
  Subscription Subscribe(const KeyRange& range, const WatchOptions& options,
                         WatchCallback callback) const;

  // It asks the store nothing, and cannot fail.
  ConnectionState state() const;
  // Calls back with the present state, and again whenever the phase or the endpoint changes.
  Subscription SubscribeToState(absl::AnyInvocable<void(ConnectionState)> callback) const;

  // A view of the keys under `prefix`: it is put before every key, and taken off every result.
  [[nodiscard]] Store WithPrefix(std::string_view prefix) const;
  // The view under "/<directory>/". Leading '.' and '/' are dropped from it and from keys. An
  // empty one gives the same view.
  [[nodiscard]] Store WithDirectory(std::string_view directory = "backends") const;
  // The same view under another policy.
  [[nodiscard]] Store WithRetry(const RetryPolicy& policy) const;

  // Ends all pending work of every copy and view with Cancelled, removes this client's receipts
  // (waiting a second at most), and waits for the callbacks, unless called from one. Dropping the
  // last handle does the same but never waits for the network: the receipts expire instead. Every
  // object made from a Store (a Watcher, Session, Master, Hold...) counts as a handle.
  //
  // Leases are not revoked, so their keys stay for up to a TTL: leave, release and close first.
  void Close() const;

 private:
  friend struct core::Access;
  explicit Store(std::shared_ptr<const core::StoreState> state);

  std::shared_ptr<const core::StoreState> state_;
};

}  // namespace muster
