// Keys, ranges, transactions and their results. Keys and values are arbitrary bytes.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "muster/language.h"

namespace muster {

// The store's logical clock: each write that changes something makes a new one.
using Revision = std::int64_t;

enum class LeaseId : std::int64_t { kNone = 0 };

struct KeyValue {
  std::string key{};
  std::string value{};
  Revision create_revision = 0;
  Revision mod_revision = 0;
  std::int64_t version = 0;  // 1 at creation, and one more for each put.
  LeaseId lease = LeaseId::kNone;

  friend bool operator==(const KeyValue&, const KeyValue&) = default;
};

// Consecutive keys, in unsigned byte order.
class KeyRange {
 public:
  static KeyRange Key(std::string_view key);
  static KeyRange Prefix(std::string_view prefix);  // The empty prefix is every key.
  static KeyRange Between(std::string_view first, std::string_view limit);  // Without `limit`.
  static KeyRange From(std::string_view first);

  const std::string& first() const { return first_; }
  // The lowest key above the range, if there is one.
  const std::optional<std::string>& limit() const { return limit_; }
  bool Contains(std::string_view key) const;

  friend bool operator==(const KeyRange&, const KeyRange&) = default;

 private:
  KeyRange(std::string first, std::optional<std::string> limit);

  std::string first_;
  std::optional<std::string> limit_;
};

enum class SortBy { kKey, kCreateRevision, kModRevision, kVersion, kValue };
enum class Order { kAscending, kDescending };

// Which of a range's keys a read returns, and how.
struct Query {
  std::int64_t limit = 0;  // 0: all.
  SortBy sort_by = SortBy::kKey;
  Order order = Order::kAscending;
  bool keys_only = false;  // Leaves out values and, on all but etcd before 3.7, leases.
  bool count_only = false;
  // Each that is set leaves out the keys beyond it. They still count.
  Revision max_create_revision = 0;
  Revision min_create_revision = 0;
  Revision max_mod_revision = 0;
  Revision min_mod_revision = 0;
  // The member in use answers by itself, perhaps with old data. A transaction is served so only if
  // all its steps are such reads.
  bool serializable = false;
};

// A test in a transaction. Over a range it must hold for every key. An absent key, or an empty
// range, has version, revisions and lease 0, and fails every test of its value. Commit refuses a
// `value` or a `number` that does not go with the field.
struct Condition {
  enum class Field { kValue, kVersion, kCreateRevision, kModRevision, kLease };
  enum class Relation { kEqual, kNotEqual, kLess, kGreater };

  KeyRange range = KeyRange::Key("");
  Field field = Field::kVersion;
  Relation relation = Relation::kEqual;
  std::string value{};      // For kValue.
  std::int64_t number = 0;  // For the other fields.

  static Condition Absent(std::string_view key);
  static Condition Present(std::string_view key);
  static Condition ValueIs(std::string_view key, std::string_view value);
  static Condition CreatedAt(std::string_view key, Revision revision);
  static Condition ModifiedAt(std::string_view key, Revision revision);
  static Condition LeaseIs(std::string_view key, LeaseId lease);
};

struct Txn;

// A step in a transaction. Commit refuses a member that does not go with the kind.
struct Op {
  enum class Kind { kRead, kPut, kDelete, kTxn };

  Kind kind = Kind::kRead;
  KeyRange range = KeyRange::Key("");  // One key for a put.
  std::string value{};
  LeaseId lease = LeaseId::kNone;
  bool previous = false;  // A put or delete returns what it replaced.
  Query query{};
  // A put keeps the key's value, or its lease. If there is no such key, the whole transaction fails
  // with InvalidArgument.
  bool ignore_value = false;
  bool ignore_lease = false;
  std::shared_ptr<const Txn> txn{};  // For kTxn.

  static Op Read(KeyRange range, const Query& query = {});
  static Op Put(std::string_view key, std::string_view value, LeaseId lease = LeaseId::kNone);
  static Op Delete(KeyRange range);
  // Its conditions see the keys as they were before the outermost transaction. At most 16 deep.
  static Op Nested(Txn txn);
};

// Runs `then` if all of `when` hold, and `otherwise` if not, atomically and at one revision. Steps
// see the ones before them. A branch may not put a key twice, or put a key that it deletes;
// both branches of a nested transaction count for that.
struct Txn {
  std::vector<Condition> when{};
  std::vector<Op> then{};
  std::vector<Op> otherwise{};
};

struct OpResult {
  std::vector<KeyValue> kvs{};  // What a read found, or the previous values of a write.
  std::int64_t count = 0;       // The keys in a read's range, whatever its limit.
  bool more = false;            // A read's limit left keys out.
  std::int64_t deleted = 0;
  bool succeeded = false;           // A nested transaction took `then`.
  std::vector<OpResult> results{};  // One for each step of the branch that it took.
};

struct TxnResult {
  bool succeeded = false;           // The branch taken was `then`.
  std::vector<OpResult> results{};  // One for each step of the branch taken.
  Revision revision = 0;
  // The write applied and its reply was lost, and the history needed to rebuild the reply could not
  // be read. The branch and the revision are true; each step's result is left empty.
  bool details_lost = false;
};

struct GetResult {
  std::optional<KeyValue> kv{};  // Absence is not an error.
  Revision revision = 0;
};

struct ListResult {
  std::vector<KeyValue> kvs{};
  bool more = false;  // The limit left keys out.
  Revision revision = 0;
  std::int64_t count = 0;  // The keys in the range, whatever the limit.
};

struct WriteResult {
  std::int64_t deleted = 0;
  std::vector<KeyValue> previous{};  // Only if asked for.
  Revision revision = 0;
  bool details_lost = false;  // As in TxnResult.
};

struct CasResult {
  bool swapped = false;
  std::optional<KeyValue> current{};  // What the key held, when the swap was refused.
  Revision revision = 0;
  std::optional<KeyValue> previous{};  // What the swap replaced, if asked for.
  bool details_lost = false;           // As in TxnResult.
};

struct Lease {
  LeaseId id = LeaseId::kNone;
  std::chrono::seconds ttl{};  // As granted: etcd raises one that is too short.
};

struct LeaseInfo {
  Lease lease{};
  std::chrono::seconds remaining{};
  std::vector<std::string> keys{};  // In key order, if asked for.
};

}  // namespace muster
