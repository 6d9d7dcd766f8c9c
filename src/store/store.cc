#include "muster/store.h"

#include <utility>

#include "base/status.h"
#include "store/access.h"
#include "store/keys.h"
#include "store/paging.h"
#include "store/requests.h"
#include "store/subscriber.h"
#include "store/txn.h"

namespace muster {
namespace {

using core::Block;
using core::Client;
using core::Nothing;
using core::Spawn;

// Completes `done` with `convert` of another request's result.
template <class From, class To>
Done<From> Converting(To (*convert)(From), Done<To> done) {
  return [convert, done = std::move(done)](absl::StatusOr<From> result) mutable {
    if (!result.ok()) return std::move(done)(std::move(result).status());
    std::move(done)(convert(*std::move(result)));
  };
}

WriteResult ToWriteResult(TxnResult txn) {
  OpResult& step = txn.results.front();
  return {.deleted = step.deleted,
          .previous = std::move(step.kvs),
          .revision = txn.revision,
          .details_lost = txn.details_lost};
}

CasResult ToCasResult(TxnResult txn) {
  CasResult result{
      .swapped = txn.succeeded, .revision = txn.revision, .details_lost = txn.details_lost};
  if (std::vector<KeyValue>& kvs = txn.results.front().kvs; !kvs.empty()) {
    (txn.succeeded ? result.previous : result.current) = std::move(kvs.front());
  }
  return result;
}

Lease ToLease(core::GrantedLease granted) { return granted.lease; }

Txn Only(Op op, bool previous) {
  op.previous = previous;
  Txn txn;
  txn.then.push_back(std::move(op));
  return txn;
}

Txn OnlyPut(std::string_view key, std::string_view value, const PutOptions& options) {
  Op put = Op::Put(key, value, options.lease);
  put.ignore_value = options.ignore_value;
  put.ignore_lease = options.ignore_lease;
  return Only(std::move(put), options.previous);
}

auto RevisionRequest(const CallOptions& options) {
  return [&options](const Client& client, Done<Revision> done) {
    return client.CurrentRevision(KeyRange::Prefix(""), options, std::move(done));
  };
}

auto GetRequest(std::string_view key, const GetOptions& options) {
  return [key, &options](const Client& client, Done<GetResult> done) {
    return client.Get(key, options.call, std::move(done), options.serializable);
  };
}

auto PutRequest(std::string_view key, std::string_view value, const PutOptions& options) {
  return [key, value, &options](const Client& client, Done<WriteResult> done) {
    return client.Commit(OnlyPut(key, value, options), options.delivery, options.call,
                         Converting(ToWriteResult, std::move(done)), "Put");
  };
}

auto DeleteRequest(KeyRange& range, const WriteOptions& options) {
  return [&](const Client& client, Done<WriteResult> done) {
    return client.Commit(Only(Op::Delete(std::move(range)), options.previous), options.delivery,
                         options.call, Converting(ToWriteResult, std::move(done)), "Delete");
  };
}

auto SwapRequest(std::string_view key, std::optional<std::string_view> expected,
                 std::string_view desired, const PutOptions& options) {
  return [key, expected, desired, &options](const Client& client, Done<CasResult> done) {
    Txn txn = OnlyPut(key, desired, options);
    txn.when.push_back(expected ? Condition::ValueIs(key, *expected) : Condition::Absent(key));
    txn.otherwise.push_back(Op::Read(KeyRange::Key(key)));
    return client.Commit(std::move(txn), options.delivery, options.call,
                         Converting(ToCasResult, std::move(done)), "CompareAndSwap");
  };
}

auto CommitRequest(Txn& txn, const WriteOptions& options) {
  return [&](const Client& client, Done<TxnResult> done) {
    const auto ask_for_previous = [](Txn& level) {
      for (Op& op : level.then) op.previous = true;
      for (Op& op : level.otherwise) op.previous = true;
    };
    if (options.previous) core::EditEachTxn(txn, ask_for_previous);
    return client.Commit(std::move(txn), options.delivery, options.call, std::move(done));
  };
}

auto GrantRequest(std::chrono::seconds ttl, const GrantOptions& options) {
  return [ttl, &options](const Client& client, Done<Lease> done) {
    return client.Grant({options.id, ttl}, options.call, Converting(ToLease, std::move(done)));
  };
}

auto RefreshRequest(LeaseId id, const CallOptions& options) {
  return [id, &options](const Client& client, Done<Lease> done) {
    return client.Refresh(id, options, Converting(ToLease, std::move(done)));
  };
}

auto TimeToLiveRequest(LeaseId id, const TimeToLiveOptions& options) {
  return [id, &options](const Client& client, Done<LeaseInfo> done) {
    return client.TimeToLive(id, options.keys, options.call, std::move(done));
  };
}

auto RevokeRequest(LeaseId id, const CallOptions& options) {
  return [id, &options](const Client& client, Done<Nothing> done) {
    return client.Revoke(id, options, std::move(done));
  };
}

auto LeasesRequest(const CallOptions& options) {
  return [&options](const Client& client, Done<std::vector<LeaseId>> done) {
    return client.ListLeases(options, std::move(done));
  };
}

}  // namespace

Store::Store(std::shared_ptr<const core::StoreState> state) : state_(std::move(state)) {}

absl::StatusOr<GetResult> Store::Get(std::string_view key, const GetOptions& options) const {
  return Block<GetResult>(*this, GetRequest(key, options));
}

void Store::GetAsync(std::string_view key, const GetOptions& options, Done<GetResult> done) const {
  Spawn<GetResult>(*this, GetRequest(key, options), std::move(done));
}

absl::StatusOr<ListResult> Store::List(const KeyRange& range, const ListOptions& options) const {
  return Block<ListResult>(*this, core::ListRequest(range, 0, options));
}

void Store::ListAsync(const KeyRange& range, const ListOptions& options,
                      Done<ListResult> done) const {
  Spawn<ListResult>(*this, core::ListRequest(range, 0, options), std::move(done));
}

absl::StatusOr<ListResult> Store::GetPrefix(std::string_view prefix,
                                            const ListOptions& options) const {
  return List(KeyRange::Prefix(prefix), options);
}

void Store::GetPrefixAsync(std::string_view prefix, const ListOptions& options,
                           Done<ListResult> done) const {
  ListAsync(KeyRange::Prefix(prefix), options, std::move(done));
}

absl::StatusOr<Revision> Store::Scan(const KeyRange& range,
                                     absl::AnyInvocable<bool(KeyValue)> visit,
                                     const ScanOptions& options) const {
  if (!visit) return absl::InvalidArgumentError("Scan needs a function to call");
  const core::View& view = state_->client.view();
  const Client whole(*state_->connection, {}, state_->client.policy());
  core::ReadRequest next{.range = view.ToStore(range),
                         .query = {.limit = core::kFirstScanKeys,
                                   .keys_only = options.keys_only,
                                   .serializable = options.serializable},
                         .counted = false};
  for (;;) {
    auto page = core::Await<ListResult>(*state_->connection, [&](Done<ListResult> done) {
      return whole.List(next, options.call, std::move(done));
    });
    if (!page.ok()) return page.status();
    page->more &= !page->kvs.empty();
    if (page->more) {
      next.range = core::MakeRange(core::KeyAfter(page->kvs.back().key), next.range.limit());
      next.query.limit = core::NextPageKeys(page->kvs, core::kScanPaging);
      next.revision = page->revision;
    }
    for (KeyValue& kv : page->kvs) {
      view.FromStore(kv.key);
      if (!visit(std::move(kv))) return page->revision;
    }
    if (!page->more) return page->revision;
  }
}

absl::StatusOr<Revision> Store::CurrentRevision(const CallOptions& options) const {
  return Block<Revision>(*this, RevisionRequest(options));
}

void Store::CurrentRevisionAsync(const CallOptions& options, Done<Revision> done) const {
  Spawn<Revision>(*this, RevisionRequest(options), std::move(done));
}

absl::StatusOr<WriteResult> Store::Put(std::string_view key, std::string_view value,
                                       const PutOptions& options) const {
  return Block<WriteResult>(*this, PutRequest(key, value, options));
}

void Store::PutAsync(std::string_view key, std::string_view value, const PutOptions& options,
                     Done<WriteResult> done) const {
  Spawn<WriteResult>(*this, PutRequest(key, value, options), std::move(done));
}

absl::StatusOr<WriteResult> Store::Delete(std::string_view key, const WriteOptions& options) const {
  return DeleteRange(KeyRange::Key(key), options);
}

void Store::DeleteAsync(std::string_view key, const WriteOptions& options,
                        Done<WriteResult> done) const {
  DeleteRangeAsync(KeyRange::Key(key), options, std::move(done));
}

absl::StatusOr<WriteResult> Store::DeletePrefix(std::string_view prefix,
                                                const WriteOptions& options) const {
  return DeleteRange(KeyRange::Prefix(prefix), options);
}

void Store::DeletePrefixAsync(std::string_view prefix, const WriteOptions& options,
                              Done<WriteResult> done) const {
  DeleteRangeAsync(KeyRange::Prefix(prefix), options, std::move(done));
}

absl::StatusOr<WriteResult> Store::DeleteRange(KeyRange range, const WriteOptions& options) const {
  return Block<WriteResult>(*this, DeleteRequest(range, options));
}

void Store::DeleteRangeAsync(KeyRange range, const WriteOptions& options,
                             Done<WriteResult> done) const {
  Spawn<WriteResult>(*this, DeleteRequest(range, options), std::move(done));
}

absl::StatusOr<CasResult> Store::CompareAndSwap(std::string_view key,
                                                std::optional<std::string_view> expected,
                                                std::string_view desired,
                                                const PutOptions& options) const {
  return Block<CasResult>(*this, SwapRequest(key, expected, desired, options));
}

void Store::CompareAndSwapAsync(std::string_view key, std::optional<std::string_view> expected,
                                std::string_view desired, const PutOptions& options,
                                Done<CasResult> done) const {
  Spawn<CasResult>(*this, SwapRequest(key, expected, desired, options), std::move(done));
}

absl::StatusOr<TxnResult> Store::Commit(Txn txn, const WriteOptions& options) const {
  return Block<TxnResult>(*this, CommitRequest(txn, options));
}

void Store::CommitAsync(Txn txn, const WriteOptions& options, Done<TxnResult> done) const {
  Spawn<TxnResult>(*this, CommitRequest(txn, options), std::move(done));
}

absl::StatusOr<Lease> Store::GrantLease(std::chrono::seconds ttl,
                                        const GrantOptions& options) const {
  return Block<Lease>(*this, GrantRequest(ttl, options));
}

void Store::GrantLeaseAsync(std::chrono::seconds ttl, const GrantOptions& options,
                            Done<Lease> done) const {
  Spawn<Lease>(*this, GrantRequest(ttl, options), std::move(done));
}

absl::StatusOr<Lease> Store::RefreshLease(LeaseId id, const CallOptions& options) const {
  return Block<Lease>(*this, RefreshRequest(id, options));
}

void Store::RefreshLeaseAsync(LeaseId id, const CallOptions& options, Done<Lease> done) const {
  Spawn<Lease>(*this, RefreshRequest(id, options), std::move(done));
}

absl::StatusOr<LeaseInfo> Store::TimeToLive(LeaseId id, const TimeToLiveOptions& options) const {
  return Block<LeaseInfo>(*this, TimeToLiveRequest(id, options));
}

void Store::TimeToLiveAsync(LeaseId id, const TimeToLiveOptions& options,
                            Done<LeaseInfo> done) const {
  Spawn<LeaseInfo>(*this, TimeToLiveRequest(id, options), std::move(done));
}

absl::Status Store::RevokeLease(LeaseId id, const CallOptions& options) const {
  return Block<Nothing>(*this, RevokeRequest(id, options)).status();
}

void Store::RevokeLeaseAsync(LeaseId id, const CallOptions& options, StatusDone done) const {
  Spawn<Nothing>(*this, RevokeRequest(id, options), core::IgnoringValue(std::move(done)));
}

absl::StatusOr<std::vector<LeaseId>> Store::ListLeases(const CallOptions& options) const {
  return Block<std::vector<LeaseId>>(*this, LeasesRequest(options));
}

void Store::ListLeasesAsync(const CallOptions& options, Done<std::vector<LeaseId>> done) const {
  Spawn<std::vector<LeaseId>>(*this, LeasesRequest(options), std::move(done));
}

ConnectionState Store::state() const {
  core::Connection& connection = *state_->connection;
  ConnectionState state{.phase = ConnectionState::Phase::kClosed};
  if (connection.forked()) {
    state.detail = core::MessageOf(core::ForkedError());
  } else {
    connection.loop().Run([&] { state = connection.state(); });
  }
  return state;
}

Subscription Store::SubscribeToState(absl::AnyInvocable<void(ConnectionState)> callback) const {
  return core::Subscribe<ConnectionState>(*this, std::move(callback),
                                          [this](const core::Emitter<ConnectionState>& emit) {
                                            emit(state_->connection->state());
                                            return state_->connection->OnStateChange(emit);
                                          });
}

Store Store::WithPrefix(std::string_view prefix) const {
  const Client& client = state_->client;
  return core::Access::MakeStore(state_->connection, client.view().WithPrefix(prefix),
                                 client.policy());
}

Store Store::WithDirectory(std::string_view directory) const {
  const Client& client = state_->client;
  return core::Access::MakeStore(state_->connection, client.view().WithDirectory(directory),
                                 client.policy());
}

Store Store::WithRetry(const RetryPolicy& policy) const {
  return core::Access::MakeStore(state_->connection, state_->client.view(), policy);
}

void Store::Close() const { state_->connection->Close(); }

}  // namespace muster
