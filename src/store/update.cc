// Store::Update: runs a function on what it reads, and commits if none of that has changed.
#include "muster/update.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "muster/store.h"
#include "store/requests.h"
#include "store/retry.h"

namespace muster {
namespace core {

// One run of the function, off the loop. Each request is conditional on the reads before it, so
// they are all of one revision without any history being read.
class UpdateRun {
 public:
  UpdateRun(const Store& store, CallOptions call, TimePoint deadline)
      : store_(store), call_(std::move(call)), deadline_(deadline) {}

  // If conflicted(), the result means nothing.
  absl::StatusOr<Revision> Run(const std::vector<std::string>& prefetch,
                               absl::FunctionRef<absl::Status(Updater&)> change) {
    if (!prefetch.empty()) Fetch(prefetch);
    if (!failure_.ok()) return failure_;
    Updater updater(*this);
    const absl::Status verdict = change(updater);
    if (!failure_.ok()) return failure_;
    if (!verdict.ok()) return verdict;
    std::vector<Op> writes;
    writes.reserve(writes_.size());
    for (auto& [key, write] : writes_) writes.push_back(std::move(write));
    if (!writes.empty()) Send(std::move(writes));
    if (!failure_.ok()) return failure_;
    return revision_;
  }

  bool conflicted() const { return conflicted_; }

  std::vector<std::string> KeysRead() const {
    std::vector<std::string> keys;
    for (const auto& [whole, read] : reads_) {
      if (read.used) keys.push_back(read.key);
    }
    return keys;
  }

  absl::StatusOr<std::optional<std::string>> Get(std::string_view key) {
    const std::string whole = Whole(key);
    const auto write = writes_.find(whole);
    if (failure_.ok() && write == writes_.end() && !reads_.contains(whole)) {
      Fetch({std::string(key)});
    }
    if (!failure_.ok()) return failure_;
    if (write != writes_.end()) {
      const Op& op = write->second;
      return op.kind == Op::Kind::kPut ? std::optional(op.value) : std::nullopt;
    }
    Read& read = reads_[whole];
    read.used = true;
    return read.value;
  }

  void Write(Op op) {
    std::string whole = Whole(op.range.first());
    writes_.insert_or_assign(std::move(whole), std::move(op));
  }

 private:
  struct Read {
    std::string key{};
    std::optional<std::string> value{};
    Revision modified = 0;
    bool used = false;
  };

  // In a directory, "a" and "/a" are one key.
  std::string Whole(std::string_view key) const {
    return Access::ClientOf(store_).view().ToStore(key);
  }

  void Fetch(const std::vector<std::string>& keys) {
    std::vector<Op> ops;
    ops.reserve(keys.size());
    for (const std::string& key : keys) ops.push_back(Op::Read(KeyRange::Key(key)));
    std::vector<OpResult> results = Send(std::move(ops));
    // Nothing vouched for these at the new revision.
    if (failure_.ok()) std::erase_if(reads_, [](const auto& read) { return !read.second.used; });
    for (std::size_t i = 0; i < results.size(); ++i) {
      Read& read = reads_[Whole(keys[i])] = {.key = keys[i]};
      for (KeyValue& kv : results[i].kvs) {
        read.value = std::move(kv.value);
        read.modified = kv.mod_revision;
      }
    }
  }

  // Gives no results if it fails.
  std::vector<OpResult> Send(std::vector<Op> ops) {
    Txn txn{.then = std::move(ops)};
    for (const auto& [whole, read] : reads_) {
      if (read.used) txn.when.push_back(Condition::ModifiedAt(read.key, read.modified));
    }
    auto result = Block<TxnResult>(store_, [&](const Client& client, Done<TxnResult> done) {
      if (deadline_ != TimePoint::max()) call_.timeout = Elapsed(client.loop().Now(), deadline_);
      // A commit that was sent twice would meet its own write, and take that for a conflict.
      Delivery delivery = call_.retry.value_or(client.policy()).delivery;
      if (delivery == Delivery::kAtLeastOnce) delivery = Delivery::kExactlyOnce;
      return client.Commit(std::move(txn), delivery, call_, std::move(done), "Update");
    });
    conflicted_ = result.ok() && !result->succeeded;
    failure_ =
        conflicted_ ? absl::AbortedError("a key that was read has changed since") : result.status();
    if (!failure_.ok()) return {};
    revision_ = result->revision;
    return std::move(result->results);
  }

  const Store& store_;
  CallOptions call_;
  const TimePoint deadline_;
  std::map<std::string, Read> reads_;  // Both by the whole key.
  std::map<std::string, Op> writes_;
  Revision revision_ = 0;
  absl::Status failure_;
  bool conflicted_ = false;
};

namespace {

// Rivals that all start again at once mostly lose again, so after a few conflicts they spread out.
Duration PauseAfterConflicts(int conflicts, double random) {
  constexpr int kPromptRuns = 3;
  constexpr RetryPolicy kSpread{
      .initial_backoff = Duration(2), .max_backoff = Duration(200), .jitter = 1.0};
  return conflicts < kPromptRuns ? Duration()
                                 : Backoff(kSpread, conflicts - kPromptRuns + 1, random);
}

absl::Status RestAfter(int conflicts, Connection& connection, const CallOptions& call,
                       TimePoint deadline) {
  return Await<Nothing>(
             connection,
             [&](Done<Nothing> done) {
               Loop& loop = connection.loop();
               const Duration pause =
                   std::min(PauseAfterConflicts(conflicts, loop.RandomFraction()),
                            std::max(Duration(), Elapsed(loop.Now(), deadline)));
               const bool last = Later(loop.Now(), pause + Duration(1)) >= deadline;
               // The pause is this wait's timeout.
               return OnInterrupt(
                   connection, {.timeout = pause, .stop = call.stop},
                   [conflicts, last, done = std::move(done)](const absl::Status& why) mutable {
                     if (!absl::IsDeadlineExceeded(why))
                       return std::move(done)(WithContext(why, "Update"));
                     if (!last) return std::move(done)(Nothing{});
                     std::move(done)(absl::DeadlineExceededError(absl::StrCat(
                         "Update: timed out after ", conflicts, " conflicts with other writers")));
                   });
             })
      .status();
}

}  // namespace
}  // namespace core

absl::StatusOr<std::optional<std::string>> Updater::Get(std::string_view key) {
  return run_.Get(key);
}

void Updater::Put(std::string_view key, std::string_view value, LeaseId lease) {
  run_.Write(Op::Put(key, value, lease));
}

void Updater::Delete(std::string_view key) { run_.Write(Op::Delete(KeyRange::Key(key))); }

absl::StatusOr<UpdateResult> Store::Update(absl::FunctionRef<absl::Status(Updater&)> change,
                                           const UpdateOptions& options) const {
  const core::Client& client = state_->client;
  const CallOptions& call = options.call;
  const core::TimePoint deadline =
      core::Later(client.loop().Now(),
                  call.timeout.value_or(call.retry.value_or(client.policy()).total_timeout));
  std::vector<std::string> prefetch = options.prefetch;
  for (int conflicts = 0;;) {
    core::UpdateRun run(*this, call, deadline);
    const absl::StatusOr<Revision> revision = run.Run(prefetch, change);
    if (revision.ok()) return UpdateResult{*revision, conflicts};
    if (!run.conflicted()) return revision.status();
    prefetch = run.KeysRead();
    const absl::Status rested = core::RestAfter(++conflicts, client.connection(), call, deadline);
    if (!rested.ok()) return rested;
  }
}

}  // namespace muster
