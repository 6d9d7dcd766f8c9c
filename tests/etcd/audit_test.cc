// Concurrent writers under seeded faults, with every answer checked against etcd's own history as
// etcdctl reports it. MUSTER_AUDIT_WRITES, _FAULTS and _SEED make a longer or another run.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <future>
#include <iomanip>
#include <iostream>
#include <map>
#include <random>
#include <set>
#include <sstream>

#include "fixtures.h"
#include "support/etcd_programs.h"

namespace muster::test {
namespace {

constexpr int kWriters = 8;
constexpr int kStepsPerMemberFault = 60;

int Setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : std::stoi(value);
}

constexpr LeaseId kLease{7};  // It outlasts any run.

struct Held {
  std::string value{};
  LeaseId lease = LeaseId::kNone;
  auto operator<=>(const Held&) const = default;
};

struct Change {
  Revision revision = 0;
  std::string key{};
  std::optional<Held> held{};  // Unset: deleted.
  auto operator<=>(const Change&) const = default;
};

struct Answered {
  Txn txn{};
  TxnResult result{};
};

using Keys = std::map<std::string, Held>;
using Guesses = std::map<std::string, std::string>;

// One writer's mix. Every value is unique, and each call is recorded as the transaction it means.
Answered WriteOnce(const Store& store, std::mt19937& random, const std::string& id,
                   Guesses& guess) {
  const auto some_key = [&](const char* group) {
    return "/a/"s + group + std::to_string(random() % 3);
  };
  const auto with_previous = [](Op op) { return op.previous = true, op; };
  const auto from = [](const WriteResult& write) {
    return TxnResult{true, {{.kvs = write.previous, .deleted = write.deleted}}, write.revision};
  };
  const std::string key = some_key("x");
  switch (const auto kind = random() % 11) {
    case 0:
    case 1:
    case 2: {
      const std::string any = kind == 0 ? some_key("y") : key;
      const LeaseId lease = random() % 2 == 0 ? kLease : LeaseId::kNone;
      guess[any] = id;
      return {{.then = {with_previous(Op::Put(any, id, lease))}},
              from(Must(store.Put(any, id, {.lease = lease, .previous = true})))};
    }
    case 3:
    case 4: {
      std::optional<std::string> expected;
      if (guess.contains(key)) expected = guess[key];
      const CasResult swap = Must(store.CompareAndSwap(key, expected, id));
      Answered answered{{{expected ? Condition::ValueIs(key, *expected) : Condition::Absent(key)},
                         {Op::Put(key, id)},
                         {Op::Read(KeyRange::Key(key))}},
                        {swap.swapped, {OpResult()}, swap.revision}};
      guess.erase(key);
      if (swap.swapped || swap.current) guess[key] = swap.swapped ? id : swap.current->value;
      if (swap.current) answered.result.results[0].kvs = {*swap.current};
      return answered;
    }
    case 5:
      guess.erase(key);
      return {{.then = {with_previous(Op::Delete(KeyRange::Key(key)))}},
              from(Must(store.Delete(key, {.previous = true})))};
    case 6:
      return {{.then = {Op::Delete(KeyRange::Prefix("/a/y"))}},
              from(Must(store.DeletePrefix("/a/y")))};
    case 7: {
      const std::string other = some_key("y");
      const Condition tests[] = {
          Condition::Absent(other),
          Condition::LeaseIs(other, kLease),
          {.range = KeyRange::Prefix("/a/y"), .field = Condition::Field::kLease}};
      const Txn inner{
          {tests[random() % std::size(tests)]},
          {Op::Put(other, id + "inner")},
          {with_previous(Op::Delete(KeyRange::Key(other))), Op::Read(KeyRange::Prefix("/a/y"))}};
      const Txn txn{
          {Condition::Absent(key)}, {Op::Nested(inner)}, {Op::Put(key, id), Op::Nested(inner)}};
      return {txn, Must(store.Commit(txn))};
    }
    case 8: {
      Op keep = with_previous(Op::Put(key, random() % 2 == 0 ? id : ""));
      keep.ignore_value = keep.value.empty();
      keep.ignore_lease = random() % 2 == 0;
      const Txn txn{{Condition::Absent(key)}, {}, {keep}};
      return {txn, Must(store.Commit(txn))};
    }
    case 9: {
      const std::string other = some_key("y");
      Txn last_run;
      const auto copy = [&](Updater& keys) {
        const auto value = keys.Get(key);
        if (!value.ok()) return value.status();
        last_run = {{*value ? Condition::ValueIs(key, **value) : Condition::Absent(key)},
                    {Op::Put(key, id), Op::Put(other, id + "copy")}};
        keys.Put(key, id);
        keys.Put(other, id + "copy");
        return absl::OkStatus();
      };
      const Revision revision = Must(store.Update(copy)).revision;
      return {last_run, {true, {OpResult(), OpResult()}, revision}};
    }
    default: {
      const Op read_all = Op::Read(KeyRange::Prefix("/a/"));
      const Txn txn{
          {Condition::Absent(key)},
          {Op::Put(some_key("y"), id + "then"), read_all},
          {read_all, Op::Delete(KeyRange::Key(key)), Op::Put(some_key("y"), id), read_all}};
      return {txn, Must(store.Commit(txn))};
    }
  }
}

// The auditor's own account of what a transaction does.
struct Replayer {
  // False if the answer given could not have come from `before`.
  bool Run(const Txn& txn, bool succeeded, const std::vector<OpResult>& results) {
    const bool holds =
        std::all_of(txn.when.begin(), txn.when.end(), [&](auto& test) { return Holds(test); });
    const std::vector<Op>& ops = holds ? txn.then : txn.otherwise;
    return holds == succeeded &&
           std::equal(ops.begin(), ops.end(), results.begin(), results.end(),
                      [&](const Op& op, const OpResult& step) {
                        return op.txn ? Run(*op.txn, step.succeeded, step.results) : Run(op, step);
                      });
  }

  // The writers test only for a value, a lease or absence.
  bool Holds(const Condition& test) const {
    const bool by_value = test.field == Condition::Field::kValue;
    const bool by_lease = test.field == Condition::Field::kLease;
    bool any = false, all = true;
    for (const auto& [key, held] : before) {
      if (!test.range.Contains(key)) continue;
      any = true;
      all &= by_value ? held.value == test.value : by_lease && held.lease == LeaseId{test.number};
    }
    return any ? all : !by_value && test.number == 0;
  }

  bool Run(const Op& op, const OpResult& result) {
    std::vector<std::pair<std::string, Held>> found, told;
    for (const KeyValue& kv : result.kvs) told.emplace_back(kv.key, Held{kv.value, kv.lease});
    std::int64_t deleted = 0;
    for (const auto& [key, held] : Keys(keys)) {
      if (!op.range.Contains(key)) continue;
      if (op.kind == Op::Kind::kRead || op.previous) found.emplace_back(key, held);
      if (op.kind != Op::Kind::kDelete) continue;
      deleted += static_cast<std::int64_t>(keys.erase(key));
      changes.push_back({revision, key, std::nullopt});
    }
    if (op.kind == Op::Kind::kPut) {
      Held& held = keys[op.range.first()];
      if (!op.ignore_value) held.value = op.value;
      if (!op.ignore_lease) held.lease = op.lease;
      changes.push_back({revision, op.range.first(), held});
    }
    return found == told && deleted == result.deleted;
  }

  const Keys& before;
  Revision revision;
  Keys keys = before;
  std::vector<Change> changes{};
};

// Its changes, or nothing if the answer is false.
std::optional<std::vector<Change>> Replay(const Answered& answered, const Keys& keys) {
  const TxnResult& result = answered.result;
  Replayer replayer{keys, result.revision};
  if (!replayer.Run(answered.txn, result.succeeded, result.results)) return std::nullopt;
  return replayer.changes;
}

std::vector<Change> HistoryOnServer(EtcdCluster& cluster) {
  const Process watch({EtcdctlProgram(), "--endpoints=" + cluster.endpoint(), "watch", "--prefix",
                       "/a/", "--rev=1", "-w", "fields"});
  EXPECT_TRUE(watch.WaitForOut("\"the end\"", 20 * kPatience));
  std::istringstream lines(watch.out());
  std::vector<Change> history;
  bool put = false;
  Held held;
  for (std::string name, colon, value; lines >> std::quoted(name) >> colon >> std::quoted(value);) {
    if (name == "Type") {
      history.emplace_back();
      put = value == "PUT";
    }
    if (name == "Key") history.back().key = value;
    if (name == "ModRevision") history.back().revision = std::stoll(value);
    if (name == "Value") held.value = value;
    if (name == "Lease") held.lease = LeaseId{std::stoll(value)};
    if (name == "Lease" && put) history.back().held = held;
  }
  return history;
}

struct Findings {
  int wrong_answers = 0;
  int unexplained_changes = 0;  // Applied twice, or applied though the answer was no.
};

Findings Audit(const std::vector<Answered>& answers, const std::vector<Change>& history) {
  std::map<Revision, Keys> states = {{0, {}}};
  for (const Change& change : history) {
    Keys& keys = states.emplace(change.revision, states.rbegin()->second).first->second;
    keys.erase(change.key);
    if (change.held) keys[change.key] = *change.held;
  }
  const auto at = [&](Revision revision) {
    return std::prev(states.upper_bound(revision))->second;
  };
  std::set<Change> unexplained(history.begin(), history.end() - 1);
  Findings findings;
  for (const Answered& answered : answers) {
    const auto idle = Replay(answered, at(answered.result.revision));
    if (idle && idle->empty()) continue;
    const auto changes = Replay(answered, at(answered.result.revision - 1));
    const bool true_answer = changes && !changes->empty() &&
                             std::all_of(changes->begin(), changes->end(), [&](auto& change) {
                               return unexplained.erase(change) == 1;
                             });
    findings.wrong_answers += true_answer ? 0 : 1;
  }
  findings.unexplained_changes = static_cast<int>(unexplained.size());
  return findings;
}

class FaultRun : public ::testing::Test {
 protected:
  FaultRun() {
    for (const std::string& endpoint : cluster_.endpoints()) {
      relays_.push_back(std::make_unique<Relay>(endpoint));
      endpoints_.push_back(relays_.back()->endpoint());
    }
  }

  Findings RunAndAudit(Delivery delivery, int writes, int faults) {
    Must(ClientOf(cluster_.endpoints()).GrantLease(std::chrono::hours(24), {.id = kLease}));
    const RetryPolicy policy{.delivery = delivery};
    const std::vector<Store> clients = {
        ClientOf(endpoints_, {.retry = policy}),
        ClientOf(endpoints_, {.retry = policy, .batch_puts = true})};
    std::vector<std::future<std::vector<Change>>> watchers;
    for (const Store& client : clients)
      watchers.push_back(std::async(std::launch::async, Follow, client));
    std::vector<std::future<std::vector<Answered>>> writers;
    for (int i = 0; i < kWriters; ++i) {
      writers.push_back(
          std::async(std::launch::async, [&, i] { return Write(clients[i % 2], i); }));
    }
    writers.push_back(std::async(std::launch::async, [&] { return PutInBursts(clients[1]); }));
    try {
      InjectFaults(writes, faults);
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    stop_ = true;
    for (const auto& relay : relays_) relay->Heal();
    std::vector<Answered> answers;
    for (auto& writer : writers) {
      for (Answered& answered : writer.get()) answers.push_back(std::move(answered));
    }
    for (const auto& relay : relays_) relay->ReleaseHeld();
    Must(ClientOf(cluster_.endpoints()).Put("/a/z", "the end"));

    const std::vector<Change> history = HistoryOnServer(cluster_);
    for (auto& watcher : watchers) EXPECT_TRUE(watcher.get() == history) << "events differ";
    const Findings findings = Audit(answers, history);
    std::cout << "seed " << seed_ << ": " << answers.size() << " writes, " << Faults()
              << " faults (" << member_faults_ << " of members), " << history.size() << " events, "
              << findings.wrong_answers << " wrong answers, " << findings.unexplained_changes
              << " unexplained changes\n";
    return findings;
  }

 private:
  static std::vector<Change> Follow(const Store& store) {
    Watcher watcher = store.Watch(KeyRange::Prefix("/a/"), {.after = 0});
    std::vector<Change> seen;
    while (seen.empty() || seen.back().key != "/a/z") {
      for (const Event& event : Must(watcher.Next({.timeout = 2 * kPatience})).events) {
        seen.push_back({event.kv.mod_revision, event.kv.key, std::nullopt});
        if (event.type == Event::Type::kPut)
          seen.back().held = Held{event.kv.value, event.kv.lease};
      }
    }
    return seen;
  }

  std::vector<Answered> Write(const Store& store, int writer) {
    std::mt19937 random(static_cast<unsigned>(seed_ * 100 + writer));
    std::vector<Answered> answers;
    Guesses guess;
    while (!stop_) {
      const std::string id = std::to_string(writer) + "." + std::to_string(answers.size());
      answers.push_back(WriteOnce(store, random, id, guess));
      ++writes_;
    }
    return answers;
  }

  // Enough puts at once for two batches to be under way together.
  std::vector<Answered> PutInBursts(const Store& store) {
    constexpr int kPuts = 36, kWritesBetween = 100;
    std::vector<Answered> answers;
    for (int due = 0; Eventually([&] { return stop_ || writes_ >= due; }, 2 * kPatience) && !stop_;
         due = writes_ + kWritesBetween) {
      std::vector<std::future<absl::StatusOr<WriteResult>>> results;
      for (int i = 0; i < kPuts; ++i) {
        const Op put = Op::Put("/a/b" + std::to_string(i), "b" + std::to_string(answers.size()));
        answers.push_back({.txn = {.then = {put}}});
        std::promise<absl::StatusOr<WriteResult>> promise;
        results.push_back(promise.get_future());
        store.PutAsync(
            put.range.first(), put.value, {},
            [promise = std::move(promise)](auto result) mutable { promise.set_value(result); });
      }
      auto answer = answers.end() - kPuts;
      for (auto& result : results)
        answer++->result = {true, {OpResult()}, Must(result.get()).revision};
    }
    return answers;
  }

  // Only faults that met traffic count.
  int Faults() const {
    int faults = cuts_ + member_faults_;
    for (const auto& relay : relays_) {
      faults += relay->stats().replies_dropped + relay->stats().requests_held;
    }
    return faults;
  }

  void WaitForWrites(int more) {
    const int target = writes_ + more;
    if (!Eventually([&] { return writes_ >= target; }, 2 * kPatience)) {
      throw std::runtime_error("the writers made no progress");
    }
  }

  void InjectFaults(int writes, int faults) {
    std::mt19937 random(static_cast<unsigned>(seed_));
    const int spacing = std::max(1, writes / faults);
    for (int step = 1; writes_ < writes || Faults() < faults; ++step) {
      if (step % kStepsPerMemberFault == 0) UpsetAMember(random, spacing);
      const auto kind = random() % 8;
      cuts_ += kind == 0 ? 1 : 0;
      for (const auto& relay : relays_) {
        relay->Heal();
        if (random() % 2 == 0) relay->ReleaseHeld();
        if (kind == 0) relay->CutConnections();
        if (kind == 1) relay->DelayRequests(std::chrono::milliseconds(random() % 20));
        if (kind == 2 || kind == 3) relay->HoldNextRequest("/a/");
        if (kind >= 4) relay->DropNextReply("/a/");
        // Upsets the settling of the fault before it.
        if (kind == 3 || kind == 4) relay->DropNextReply("receipts");
      }
      WaitForWrites(spacing);
    }
  }

  void UpsetAMember(std::mt19937& random, int spacing) {
    const int member = random() % 2 == 0 ? cluster_.Leader() : cluster_.Follower();
    for (const auto& relay : relays_) relay->ReleaseHeld();
    if (member_faults_++ % 2 == 0) {
      cluster_.Kill(member);
      WaitForWrites(2 * kWriters + spacing);
      cluster_.Start(member);
    } else {
      cluster_.Freeze(member);
      WaitForWrites(2 * kWriters + spacing);
      cluster_.Thaw(member);
      cluster_.WaitHealthy();
    }
  }

  const int seed_ = Setting("MUSTER_AUDIT_SEED", 1);
  EtcdCluster cluster_{{.members = 3}};
  std::vector<std::unique_ptr<Relay>> relays_;
  Strings endpoints_;
  std::atomic<int> writes_{0};
  std::atomic<bool> stop_{false};
  int cuts_ = 0;
  int member_faults_ = 0;
};

TEST_F(FaultRun, EveryWriteAppliesOnceAndEveryAnswerIsTrue) {
  const Findings findings =
      RunAndAudit(Delivery::kExactlyOnce, Setting("MUSTER_AUDIT_WRITES", 4'000),
                  Setting("MUSTER_AUDIT_FAULTS", 200));
  EXPECT_EQ(findings.wrong_answers, 0);
  EXPECT_EQ(findings.unexplained_changes, 0);
}

TEST_F(FaultRun, TheAuditCatchesAtLeastOnce) {
  EXPECT_GT(RunAndAudit(Delivery::kAtLeastOnce, 1'000, 50).unexplained_changes, 0);
}

}  // namespace
}  // namespace muster::test
