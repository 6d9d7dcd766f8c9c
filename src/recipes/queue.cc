#include "recipes/queue.h"

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "recipes/acquisition.h"
#include "recipes/hold_state.h"
#include "recipes/range_cache.h"
#include "recipes/waiting.h"

namespace muster::recipes {
namespace {

constexpr std::string_view kTaken = "taken";

// Each contender watches only the one just ahead of it, so a release wakes one waiter.
class Queueing final : public Acquisition {
 public:
  Queueing(const core::Client& client, QueueRequest request, bool wait)
      : Acquisition(client), request_(std::move(request)), wait_(wait) {}

 private:
  // The newest keys up to `newest`, or up to now if that is 0.
  static Op ReadTail(Revision newest, std::int64_t limit) {
    return Op::Read(KeyRange::Prefix(""), {.limit = limit,
                                           .sort_by = SortBy::kCreateRevision,
                                           .order = Order::kDescending,
                                           .max_create_revision = newest});
  }

  // The key is this contender's alone, so a repeat finds it and keeps its place.
  void Contend() override {
    key_ = leased_key().UniqueName();
    ahead_.clear();
    const Op own = Op::Read(KeyRange::Key(key_));
    const Op put = Op::Put(key_, request_.value, leased_key().lease().id);
    request_in_flight_ = leased_key().Create({.when = {Condition::Absent(key_)},
                                              .then = {own, ReadTail(0, 1), put},
                                              .otherwise = {own, ReadTail(0, 1)}},
                                             Judging());
  }

  // One transaction, because being first counts only at a revision where the key is still there.
  void LookAhead(std::int64_t limit) {
    ahead_watch_.reset();
    request_in_flight_ = client().Commit(
        {.when = {Condition::CreatedAt(key_, leased_key().created())},
         .then = {Op::Read(KeyRange::Key(key_)), ReadTail(leased_key().created(), limit)}},
        Delivery::kAtLeastOnce, {}, Judging());
  }

  Done<TxnResult> Judging() {
    return [this](const absl::StatusOr<TxnResult>& result) {
      result.ok() ? Judge(*result) : Fail(core::WithContext(result.status(), Awaited()));
    };
  }

  void Judge(const TxnResult& result) {
    if (result.results.size() < 2) return Fail(core::LeaseLostError("its place is gone"));
    if (leased_key().created() == 0) {
      const KeyValue* earlier = Found(result, 0);
      leased_key().Guard(key_, earlier != nullptr ? earlier->create_revision : result.revision);
    }
    const OpResult& tail = result.results[1];
    for (const KeyValue& kv : tail.kvs) {
      if (kv.create_revision < leased_key().created() && IsContender(kv.key)) return WaitBehind(kv);
    }
    if (tail.more || result.details_lost) return LookAhead(/*limit=*/0);
    ahead_.clear();
    Win();
  }

  void WaitBehind(const KeyValue& ahead) {
    const std::string key = client().view().ToStore(ahead.key);
    if (const absl::Status foreign = CheckContender(ahead, key); !foreign.ok()) {
      ahead_.clear();
      return Fail(core::WithContext(foreign, Awaited()));
    }
    ahead_ =
        absl::StrCat(", behind ", core::Quote(key),
                     ahead.value.starts_with(kOwnerNote) ? " of " + core::Quote(ahead.value) : "");
    if (!wait_) return Fail(core::WithMark(absl::AbortedError(Awaited()), kTaken));
    ahead_watch_.emplace(client(), KeyRange::Key(ahead.key),
                         [this, created = ahead.create_revision](const absl::Status& status) {
                           if (!status.ok()) return Fail(status);
                           const core::KeyMap& keys = ahead_watch_->keys();
                           if (keys.empty() || keys.begin()->second.create_revision != created) {
                             LookAhead(/*limit=*/2);
                           }
                         });
  }

  void Halt() override {
    request_in_flight_.Cancel();
    ahead_watch_.reset();
  }

  std::string Awaited() const override {
    return absl::StrCat(request_.kind, " ", core::Quote(request_.name), ahead_);
  }

  QueueRequest request_;
  bool wait_;
  std::string key_;
  std::string ahead_;
  core::Pending request_in_flight_;
  std::optional<RangeCache> ahead_watch_;
};

absl::StatusOr<Hold> Queue(const Store& store, const QueueRequest& request,
                           const HoldOptions& options, bool wait) {
  return HoldState::Acquire(store, request.name + "/", options, [&](const core::Client& client) {
    return std::make_unique<Queueing>(client, request, wait);
  });
}

}  // namespace

bool IsContender(std::string_view key) { return key.find('/') == std::string_view::npos; }

absl::Status CheckContender(const KeyValue& kv, std::string_view whole_key) {
  // Go writes a negative id with its sign.
  const std::string_view id = std::string_view(kv.key).substr(kv.key.starts_with('-') ? 1 : 0);
  const bool named_so = !id.empty() && id.find_first_not_of("0123456789abcdef") == id.npos;
  if (named_so && kv.lease != LeaseId::kNone) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("the key ", core::Quote(whole_key), " is no contender's, as it ",
                   named_so ? "has no lease" : "does not end in a lease's id",
                   ": delete it, or choose another name"));
}

absl::StatusOr<Hold> WaitInQueue(const Store& store, const QueueRequest& request,
                                 const HoldOptions& options) {
  return Queue(store, request, options, /*wait=*/true);
}

void WaitInQueueAsync(const Store& store, const QueueRequest& request, const HoldOptions& options,
                      Done<Hold> done) {
  const auto contender = [&](const core::Client& client) {
    return std::make_unique<Queueing>(client, request, /*wait=*/true);
  };
  HoldState::AcquireAsync(store, request.name + "/", options, contender, std::move(done));
}

absl::StatusOr<std::optional<Hold>> TryQueue(const Store& store, const QueueRequest& request,
                                             HoldOptions options) {
  options.call = AsRequest(core::Access::ClientOf(store), std::move(options.call));
  absl::StatusOr<Hold> hold = Queue(store, request, options, /*wait=*/false);
  if (hold.ok()) return std::optional(*std::move(hold));
  if (core::HasMark(hold.status(), kTaken)) return std::optional<Hold>();
  return hold.status();
}

}  // namespace muster::recipes
