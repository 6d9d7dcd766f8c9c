#include "store/client.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "store/connection.h"
#include "store/keys.h"
#include "store/paging.h"
#include "store/retry.h"
#include "store/txn.h"

namespace muster::core {
namespace {

void Append(std::vector<KeyValue>& all, std::vector<KeyValue> page) {
  // A small first page goes into the room that the second has for it: an eighth less peak memory.
  const bool fits = page.capacity() - page.size() >= all.size();
  if (fits) std::swap(all, page);
  all.insert(fits ? all.begin() : all.end(), std::make_move_iterator(page.begin()),
             std::make_move_iterator(page.end()));
}

// A read. A large one is fetched in pages at the first page's revision, and a retry goes on from
// the page that failed.
class Listing final : public RetryLoop {
 public:
  Listing(const Client& client, const char* name, ReadRequest request, const CallOptions& call,
          Done<ListResult> done)
      : RetryLoop(client, call),
        name_(name),
        view_(client.view()),
        request_(std::move(request)),
        paged_(backend().keeps_history() && Pageable(request_)),
        done_(std::move(done)) {}
  ~Listing() override { Halt(); }

 private:
  // The server sorts before it limits, so the top of another order cannot be had page by page.
  static bool Pageable(const ReadRequest& request) {
    const Query& query = request.query;
    const bool by_key = query.sort_by == SortBy::kKey && query.order == Order::kAscending;
    return !IsSingleKey(request.range) && !query.count_only && (by_key || query.limit == 0);
  }

  bool CountsItself() const { return request_.query.limit == 0 && !HasFilter(request_.query); }

  ReadRequest NextPage() const {
    Query query = request_.query;
    const std::int64_t wanted = query.limit - std::ssize(result_.kvs);
    query.limit = query.limit > 0 ? std::min(wanted, page_keys_) : page_keys_;
    query.keys_only &= query.sort_by != SortBy::kValue;
    query.sort_by = SortBy::kKey;
    query.order = Order::kAscending;
    const bool first = result_.kvs.empty();
    return {.range = first ? request_.range
                           : MakeRange(KeyAfter(result_.kvs.back().key), request_.range.limit()),
            .query = query,
            .revision = first ? request_.revision : result_.revision,
            .counted = request_.counted && first && !CountsItself()};
  }

  Pending Try(const Attempt& /*attempt*/) override {
    Fetch();
    return Pending([this] { read_.Cancel(); });
  }

  void Fetch() {
    Reply<Page> reply = [this](Outcome<Page> outcome) {
      if (auto* page = std::get_if<Page>(&outcome)) return Add(std::move(*page));
      Failure& failure = *std::get_if<Failure>(&outcome);
      // The first page's revision is compacted or, after a failover, not yet on this member.
      const bool early = request_.query.serializable && absl::IsOutOfRange(failure.status);
      if ((IsCompacted(failure.status) || early) && request_.revision == 0) {
        result_ = {};
        failure.retry = Failure::Retry::kNow;
      }
      // It was sent and not answered, perhaps for its size.
      if (failure.maybe_applied) page_keys_ = std::max<std::int64_t>(1, page_keys_ / 2);
      Failed(std::move(failure));
    };
    read_ = paged_ ? backend().Read(NextPage(), attempt(), std::move(reply))
                   : backend().Read(request_, attempt(), std::move(reply));
  }

  void Add(Page page) {
    std::vector<KeyValue>& kvs = page.list.kvs;
    const bool more = page.list.more && !kvs.empty();
    if (more) page_keys_ = NextPageKeys(kvs, kListPaging);
    if (result_.kvs.empty()) {
      result_ = std::move(page.list);
      if (request_.revision != 0) result_.revision = request_.revision;
    } else {
      Append(result_.kvs, std::move(kvs));
      result_.more = more;
    }
    if (paged_) {
      if (more && std::ssize(result_.kvs) != request_.query.limit) return Fetch();
      if (CountsItself()) result_.count = std::ssize(result_.kvs);
      result_.kvs = RunQuery(std::move(result_.kvs), request_.query).kvs;
    }
    view_.FromStore(result_.kvs);
    Succeeded(done_, std::move(result_));
  }

  std::string Operation() const override { return {name_, std::strcspn(name_, " ")}; }
  std::string Name() const override { return absl::StrCat(name_, " ", Describe(request_.range)); }
  void GiveUp(absl::Status status) override { std::exchange(done_, nullptr)(std::move(status)); }

  const char* name_;
  View view_;
  ReadRequest request_;
  bool paged_;
  Done<ListResult> done_;
  std::int64_t page_keys_ = kFirstPageKeys;
  ListResult result_;
  Pending read_;
};

Pending StartListing(const Client& client, const char* name, ReadRequest request,
                     const CallOptions& call, Done<ListResult> done) {
  request.range = client.view().ToStore(request.range);
  absl::Status check = CheckRead(request.range, request.query);
  if (request.range.first().size() > client.connection().backend().max_request_bytes()) {
    check = absl::InvalidArgumentError("the key is larger than the limit on a request");
  }
  return RetryLoop::Run(
      std::make_unique<Listing>(client, name, std::move(request), call, std::move(done)),
      std::move(check));
}

class Committing final : public RetryLoop {
 public:
  Committing(const Client& client, const char* name, Txn txn, std::optional<Delivery> delivery,
             const CallOptions& call, Done<TxnResult> done)
      : RetryLoop(client, call),
        name_(name),
        subject_(Subject(txn)),
        leases_(LeasesOf(txn)),
        view_(client.view()),
        txn_(std::move(txn)),
        delivery_(delivery.value_or(policy().delivery)),
        done_(std::move(done)) {}
  ~Committing() override { Halt(); }

 private:
  static KeyRange Subject(const Txn& txn) {
    const KeyRange* first = nullptr;
    if (txn.then.empty() && !txn.when.empty()) first = &txn.when.front().range;
    ForEachOp(txn, [&](const Op& op) { first = first != nullptr ? first : &op.range; });
    return first != nullptr ? *first : KeyRange::Key("");
  }

  static std::vector<LeaseId> LeasesOf(const Txn& txn) {
    std::vector<LeaseId> leases;
    ForEachOp(txn, [&](const Op& op) {
      if (op.lease != LeaseId::kNone) leases.push_back(op.lease);
    });
    return leases;
  }

  Pending Try(const Attempt& attempt) override {
    if (!write_) write_ = backend().NewWrite(std::move(txn_), delivery_);
    return write_->Try(attempt, [this](Outcome<TxnResult> outcome) {
      if (auto* failure = std::get_if<Failure>(&outcome)) return Failed(std::move(*failure));
      Answer(std::move(*std::get_if<TxnResult>(&outcome)));
    });
  }

  void Answer(TxnResult result) {
    view_.FromStore(result.results);
    Succeeded(done_, std::move(result));
  }

  void GiveUp(absl::Status status) override {
    if (auto result = write_ ? write_->Salvage() : std::nullopt) return Answer(std::move(*result));
    write_.reset();
    if (IsLeaseLost(status)) {
      for (const LeaseId id : leases_) connection().kept_leases().Refresh(id);
    }
    std::exchange(done_, nullptr)(std::move(status));
  }

  std::string Operation() const override { return name_; }
  std::string Name() const override { return absl::StrCat(name_, " ", Describe(subject_)); }
  bool InDoubt() const override { return write_ && write_->in_doubt(); }

  const char* name_;
  KeyRange subject_;
  std::vector<LeaseId> leases_;
  View view_;
  Txn txn_;
  Delivery delivery_;
  Done<TxnResult> done_;
  std::unique_ptr<Write> write_;
};

}  // namespace

Loop& Client::loop() const { return connection_->loop(); }

Client Client::WithPrefix(std::string_view prefix) const {
  Client copy = *this;
  copy.view_ = view_.WithPrefix(prefix);
  return copy;
}

Client Client::WithRetry(const RetryPolicy& policy) const {
  Client copy = *this;
  copy.policy_ = policy;
  return copy;
}

Client Client::Persistent(const CallOptions& wait, int crowd) const {
  Client persistent = WithRetry(wait.retry.value_or(policy_));
  RetryPolicy& policy = persistent.policy_;
  if (policy.max_attempts == 0) {
    persistent.crowd_ = {crowd, Later(loop().Now(), wait.timeout.value_or(kForever))};
  }
  if (!CheckPolicy(policy).ok()) return persistent;  // Still to be refused.
  const RetryPolicy least;
  policy.max_attempts = 0;
  policy.total_timeout = kForever;
  // A few quick tries would spin if they went on for ever, and a slow store would fail every one.
  policy.initial_backoff = std::max(policy.initial_backoff, least.initial_backoff);
  policy.max_backoff = std::max(policy.max_backoff, least.initial_backoff);
  policy.attempt_timeout =
      std::max({policy.attempt_timeout, policy_.attempt_timeout, least.attempt_timeout});
  return persistent;
}

Pending Client::Get(std::string_view key, const CallOptions& call, Done<GetResult> done,
                    bool serializable) const {
  return StartListing(*this, "Get", {KeyRange::Key(key), {.serializable = serializable}}, call,
                      [done = std::move(done)](absl::StatusOr<ListResult> list) mutable {
                        if (!list.ok()) return std::move(done)(std::move(list).status());
                        GetResult result{.revision = list->revision};
                        if (!list->kvs.empty()) result.kv = std::move(list->kvs.front());
                        std::move(done)(std::move(result));
                      });
}

Pending Client::CurrentRevision(const KeyRange& readable, const CallOptions& call,
                                Done<Revision> done) const {
  const std::string lowest = readable.first().empty() ? KeyAfter("") : readable.first();
  return StartListing(*this, "CurrentRevision by reading",
                      {KeyRange::Key(lowest), {.count_only = true}}, call,
                      [done = std::move(done)](absl::StatusOr<ListResult> list) mutable {
                        if (!list.ok()) return std::move(done)(std::move(list).status());
                        std::move(done)(list->revision);
                      });
}

Pending Client::List(ReadRequest request, const CallOptions& call, Done<ListResult> done) const {
  return StartListing(*this, "List", std::move(request), call, std::move(done));
}

Pending Client::Commit(Txn txn, std::optional<Delivery> delivery, const CallOptions& call,
                       Done<TxnResult> done, const char* name) const {
  view_.ToStore(txn);
  absl::Status check = CheckTxn(txn, connection_->backend().max_request_bytes());
  return RetryLoop::Run(
      std::make_unique<Committing>(*this, name, std::move(txn), delivery, call, std::move(done)),
      std::move(check));
}

}  // namespace muster::core
