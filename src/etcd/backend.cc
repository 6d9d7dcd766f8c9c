#include "etcd/backend.h"

#include <utility>

#include "base/status.h"
#include "etcd/read.h"
#include "etcd/translate.h"
#include "etcd/write.h"
#include "store/connection.h"

namespace muster::etcd {
namespace {

using core::Attempt;
using core::Nothing;
using core::Page;
using core::Pending;
using core::Reply;

}  // namespace

EtcdBackend::Parts::Parts(core::Connection& connection, Queue& queue, const Settings& settings)
    : router(connection.loop(), queue, settings.dialling,
             [&connection] { connection.StateChanged(); }),
      rpc(router, settings.credentials),
      follower(rpc, settings.follow_members),
      refresher(rpc),
      receipts(connection, rpc, settings.receipt_prefixes),
      watches(rpc, receipts.hidden()),
      batcher(rpc, receipts, settings.max_request_bytes) {}

void EtcdBackend::Start(core::Connection& connection) {
  parts_ = std::make_unique<Parts>(connection, queue_, settings_);
}

Pending EtcdBackend::Read(const core::ReadRequest& request, const Attempt& attempt,
                          Reply<Page> reply) {
  return ReadVisible(parts_->rpc, parts_->receipts.hidden(), request, attempt, std::move(reply));
}

std::unique_ptr<core::Write> EtcdBackend::NewWrite(Txn txn, Delivery delivery) {
  if (settings_.batch_puts && delivery == Delivery::kExactlyOnce && txn.when.empty() &&
      txn.then.size() == 1 && txn.then.front().kind == Op::Kind::kPut) {
    return parts_->batcher.NewPut(std::move(txn.then.front()));
  }
  return etcd::NewWrite(parts_->rpc, parts_->receipts, std::move(txn), delivery);
}

Pending EtcdBackend::Grant(Lease wanted, const Attempt& attempt, Reply<Lease> reply) {
  auto request = std::make_shared<wire::LeaseGrantRequest>();
  request->set_id(static_cast<std::int64_t>(wanted.id));
  request->set_ttl(wanted.ttl.count());
  return parts_->rpc.Call<wire::LeaseGrantResponse>(
      {Method::kLeaseGrant, std::move(request), attempt},
      Then<wire::LeaseGrantResponse>(std::move(reply), [](const wire::LeaseGrantResponse& granted) {
        return Lease{LeaseId{granted.id()}, std::chrono::seconds(granted.ttl())};
      }));
}

Pending EtcdBackend::Refresh(LeaseId id, const Attempt& attempt, Reply<Lease> reply) {
  return parts_->refresher.Refresh(id, attempt, std::move(reply));
}

Pending EtcdBackend::Revoke(LeaseId id, const Attempt& attempt, Reply<Nothing> reply) {
  auto request = std::make_shared<wire::LeaseRevokeRequest>();
  request->set_id(static_cast<std::int64_t>(id));
  return parts_->rpc.Call<wire::LeaseRevokeResponse>(
      {Method::kLeaseRevoke, std::move(request), attempt},
      Then<wire::LeaseRevokeResponse>(std::move(reply), [](const auto&) { return Nothing{}; }));
}

Pending EtcdBackend::TimeToLive(LeaseId id, bool keys, const Attempt& attempt,
                                Reply<LeaseInfo> reply) {
  using Response = wire::LeaseTimeToLiveResponse;
  auto request = std::make_shared<wire::LeaseTimeToLiveRequest>();
  request->set_id(static_cast<std::int64_t>(id));
  request->set_keys(keys);
  return parts_->rpc.Call<Response>(
      {Method::kLeaseTimeToLive, std::move(request), attempt},
      Then<Response>(
          std::move(reply),
          [id,
           &hidden = parts_->receipts.hidden()](const Response& info) -> core::Outcome<LeaseInfo> {
            if (info.ttl() < 0) return core::Failure{core::LeaseLostError("the lease has ended")};
            const std::chrono::seconds granted(info.grantedttl());
            std::vector<std::string> attached(info.keys().begin(), info.keys().end());
            std::erase_if(attached, [&](const std::string& key) { return hidden.Contains(key); });
            // A leader that is stepping down reports "for ever".
            return LeaseInfo{.lease = {id, granted},
                             .remaining = std::min(std::chrono::seconds(info.ttl()), granted),
                             .keys = std::move(attached)};
          }));
}

Pending EtcdBackend::ListLeases(core::Loop& /*loop*/, const Attempt& attempt,
                                Reply<std::vector<LeaseId>> reply) {
  using Response = wire::LeaseLeasesResponse;
  return parts_->rpc.Call<Response>(
      {Method::kLeaseLeases, std::make_shared<wire::LeaseLeasesRequest>(), attempt},
      Then<Response>(std::move(reply), [&receipts = parts_->receipts](const Response& list) {
        std::vector<LeaseId> ids;
        for (const wire::LeaseStatus& lease : list.leases()) ids.push_back(LeaseId{lease.id()});
        std::erase(ids, receipts.lease());
        return ids;
      }));
}

Pending EtcdBackend::Watch(const KeyRange& range, std::optional<Revision> after,
                           const Attempt& attempt, core::WatchSink& sink) {
  return parts_->watches.Add(range, after, attempt, sink);
}

Pending EtcdBackend::Compact(Revision revision, const Attempt& attempt, Reply<Nothing> reply) {
  auto request = std::make_shared<wire::CompactionRequest>();
  request->set_revision(revision);
  return parts_->rpc.Call<wire::CompactionResponse>(
      {Method::kCompact, std::move(request), attempt},
      [reply = std::move(reply)](core::Outcome<wire::CompactionResponse> outcome) mutable {
        auto* failure = std::get_if<core::Failure>(&outcome);
        if (failure == nullptr || IsCompacted(failure->status)) return std::move(reply)(Nothing{});
        std::move(reply)(std::move(*failure));
      });
}

}  // namespace muster::etcd
