// The same random operations get the same answers and events from each store as from real etcd.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "base/text.h"
#include "muster/store.h"
#include "support/test_store.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;

constexpr int kSeeds = 4;
constexpr int kOperations = 400;

// Makes one store's operations from a seed, and writes down what they return. etcd's revisions
// have gaps, so a revision is written as its place among the transactions that changed a key.
class Player {
 public:
  Player(Store store, std::uint64_t seed)
      : store_(std::move(store)),
        random_(seed),
        watcher_(store_.Watch(KeyRange::Prefix(""), {.previous = true})) {
    EXPECT_EQ(watcher_.Next().status(), absl::OkStatus());
  }

  std::string Step() {
    out_.str("");
    const int kind = Below(20);
    if (kind < 2) {
      UseLease();
    } else if (kind < 6) {
      List();
    } else {
      Commit();
    }
    return out_.str();
  }

  std::string Events() {
    out_.str("");
    changes_.push_back(store_.Put("end", "").value().revision);
    for (bool ended = false; !ended;) {
      const WatchUpdate update = watcher_.Next({.timeout = kPatience}).value();
      for (const Event& event : update.events) {
        out_ << (event.type == Event::Type::kPut ? "\nput " : "\ndelete ");
        Write(event.kv);
        if (event.previous) Write(*event.previous);
        ended = event.kv.key == "end";
      }
    }
    return out_.str();
  }

 private:
  int Below(std::size_t limit) { return static_cast<int>(random_() % limit); }
  bool OneIn(int n) { return Below(n) == 0; }

  // Few enough keys that etcd's sort, which is not stable above 12, keeps ties in key order.
  std::string Key() {
    static const std::vector<std::string> keys = {"a", {"a\0", 2}, "a/1", "a\xff", "b", "\xff"};
    return keys[Below(keys.size())];
  }
  std::string Value() { return std::string(Below(3), static_cast<char>('x' + Below(2))); }
  LeaseId SomeLease() { return leases_.empty() ? LeaseId::kNone : leases_[Below(leases_.size())]; }
  Revision SomeRevision() {
    if (changes_.empty() || OneIn(4)) return 0;
    return changes_[changes_.size() - 1 - Below(std::min<std::size_t>(changes_.size(), 6))];
  }

  KeyRange Range() {
    const std::string first = Key();
    const int kind = Below(8);
    if (kind == 0) return KeyRange::From(first);
    if (kind == 1) return KeyRange::Between(first, Key());
    if (kind == 2) return KeyRange::Prefix(first.substr(0, Below(2)));
    return KeyRange::Key(first);
  }

  Query SomeQuery() {
    return {.limit = Below(4),
            .sort_by = static_cast<SortBy>(Below(5)),
            .order = static_cast<Order>(Below(2)),
            .keys_only = OneIn(4),
            .count_only = OneIn(8),
            .max_create_revision = OneIn(4) ? SomeRevision() : 0,
            .min_create_revision = OneIn(6) ? SomeRevision() : 0,
            .max_mod_revision = OneIn(6) ? SomeRevision() : 0,
            .min_mod_revision = OneIn(6) ? SomeRevision() : 0};
  }

  Condition SomeCondition() {
    Condition condition{.range = Range(),
                        .field = static_cast<Condition::Field>(Below(5)),
                        .relation = static_cast<Condition::Relation>(Below(4))};
    if (condition.field == Condition::Field::kValue) {
      condition.value = Value();
    } else if (condition.field == Condition::Field::kLease) {
      // Each store has other ids, so their order is no test.
      condition.relation = static_cast<Condition::Relation>(Below(2));
      condition.number = static_cast<std::int64_t>(OneIn(2) ? SomeLease() : LeaseId::kNone);
    } else {
      condition.number = condition.field == Condition::Field::kVersion ? Below(3) : SomeRevision();
    }
    return condition;
  }

  Op SomeOp() {
    const int kind = Below(9);
    if (kind == 8) return Op::Nested(SomeTxn());
    if (kind < 2) return {.range = Range(), .query = SomeQuery()};
    if (kind < 3) return {.kind = Op::Kind::kDelete, .range = Range(), .previous = OneIn(2)};
    const bool ignore_value = OneIn(10), ignore_lease = OneIn(10);
    return {.kind = Op::Kind::kPut,
            .range = KeyRange::Key(Key()),
            .value = ignore_value ? "" : Value(),
            .lease = !ignore_lease && OneIn(4) ? SomeLease() : LeaseId::kNone,
            .previous = OneIn(2),
            .ignore_value = ignore_value,
            .ignore_lease = ignore_lease};
  }

  Txn SomeTxn() {
    Txn txn;
    for (int n = Below(3); n > 0; --n) txn.when.push_back(SomeCondition());
    for (int n = Below(4); n > 0; --n) txn.then.push_back(SomeOp());
    for (int n = Below(3); n > 0; --n) txn.otherwise.push_back(SomeOp());
    return txn;
  }

  static bool Changed(const Txn& txn, bool succeeded, const std::vector<OpResult>& results) {
    const std::vector<Op>& ops = succeeded ? txn.then : txn.otherwise;
    EXPECT_EQ(results.size(), ops.size());
    bool changed = false;
    for (std::size_t i = 0; i < ops.size(); ++i) {
      const OpResult& step = results.at(i);
      changed |= ops[i].txn ? Changed(*ops[i].txn, step.succeeded, step.results)
                            : ops[i].kind == Op::Kind::kPut || step.deleted > 0;
    }
    return changed;
  }

  void Write(const Txn& txn, bool succeeded, const std::vector<OpResult>& results) {
    out_ << " succeeded " << succeeded;
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Op& op = (succeeded ? txn.then : txn.otherwise).at(i);
      const OpResult& step = results[i];
      out_ << "\n deleted " << step.deleted << " count " << step.count << " more " << step.more;
      for (const KeyValue& kv : step.kvs) Write(kv, op.query.keys_only);
      if (op.txn) Write(*op.txn, step.succeeded, step.results);
    }
  }

  void Commit() {
    const Txn txn = SomeTxn();
    const auto result = store_.Commit(txn, {.delivery = static_cast<Delivery>(Below(3))});
    out_ << "commit " << result.status().code();
    if (!result.ok()) return;
    if (Changed(txn, result->succeeded, result->results)) changes_.push_back(result->revision);
    out_ << " at " << Place(result->revision);
    Write(txn, result->succeeded, result->results);
  }

  void List() {
    const Query query = SomeQuery();
    const ListOptions options{query.limit,
                              query.sort_by,
                              query.order,
                              query.keys_only,
                              query.count_only,
                              /*skip_first=*/OneIn(4),
                              {},
                              query.max_create_revision,
                              query.min_create_revision,
                              query.max_mod_revision,
                              query.min_mod_revision};
    const ListResult list = store_.List(Range(), options).value();
    out_ << "list count " << list.count << " more " << list.more << " at " << Place(list.revision);
    for (const KeyValue& kv : list.kvs) Write(kv, query.keys_only);
  }

  void UseLease() {
    if (leases_.empty() || OneIn(3)) {
      if (leases_.size() == 3) leases_.erase(leases_.begin());
      leases_.push_back(store_.GrantLease(600s).value().id);
      lease_numbers_.emplace(leases_.back(), lease_numbers_.size());
      return;
    }
    const LeaseId id = SomeLease();
    out_ << "refresh " << store_.RefreshLease(id).status().code();
    const auto info = store_.TimeToLive(id, {.keys = true});
    out_ << " keys " << info.status().code();
    if (!info.ok()) return;
    for (const std::string& key : info->keys) out_ << core::Quote(key);
    if (OneIn(2)) return;
    out_ << " revoke " << store_.RevokeLease(id);
  }

  // The number of writes up to `revision`.
  std::ptrdiff_t Place(Revision revision) const {
    return std::upper_bound(changes_.begin(), changes_.end(), revision) - changes_.begin();
  }

  // Only some versions of etcd give the lease in a keys-only read.
  void Write(const KeyValue& kv, bool keys_only = false) {
    out_ << " {" << core::Quote(kv.key) << '=' << kv.value << " created "
         << Place(kv.create_revision) << " modified " << Place(kv.mod_revision) << " version "
         << kv.version << " lease " << (keys_only ? 0 : lease_numbers_.at(kv.lease)) << '}';
  }

  Store store_;
  std::mt19937_64 random_;
  Watcher watcher_;
  std::vector<Revision> changes_;
  std::vector<LeaseId> leases_;
  std::map<LeaseId, std::size_t> lease_numbers_ = {{LeaseId::kNone, 0}};
  std::ostringstream out_;
};

TEST(Equivalence, EveryStoreAnswersAsEtcdDoes) {
  const TestStore etcd(StoreKind::kEtcd);
  int run = 0;
  for (const StoreKind kind : kStoreKinds) {
    if (kind == StoreKind::kEtcd) continue;
    const TestStore other(kind);
    for (int i = 0; i < kSeeds; ++i) {
      const std::string seed = std::to_string(++run);
      SCOPED_TRACE(::testing::PrintToString(kind) + ", seed " + seed);
      Player expected(etcd.Connect().WithPrefix(seed + "/"), run);
      Player actual(other.Connect().WithPrefix(seed + "/"), run);
      for (int step = 0; step < kOperations; ++step) {
        ASSERT_EQ(actual.Step(), expected.Step()) << "step " << step;
      }
      const std::string events = expected.Events();
      EXPECT_GT(std::count(events.begin(), events.end(), '\n'), kOperations / 4);
      EXPECT_EQ(actual.Events(), events);
    }
  }
}

}  // namespace
}  // namespace muster::test
