// core's Backend over etcd.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "etcd/batcher.h"
#include "etcd/member_list.h"
#include "etcd/receipts.h"
#include "etcd/refresher.h"
#include "etcd/router.h"
#include "etcd/rpc_client.h"
#include "etcd/watches.h"
#include "store/backend.h"
#include "store/connection.h"

namespace muster::etcd {

struct Settings {
  Dialling dialling{};
  Credentials credentials{};
  Duration follow_members{};
  std::vector<std::string> receipt_prefixes{};  // Whole. The first that the user may write is used.
  std::size_t max_request_bytes = 0;
  bool batch_puts = false;
};

class EtcdBackend final : public core::Backend {
 public:
  EtcdBackend(Queue& queue, Settings settings) : queue_(queue), settings_(std::move(settings)) {}

  void Start(core::Connection& connection) override;
  core::Pending Read(const core::ReadRequest& request, const core::Attempt& attempt,
                     core::Reply<core::Page> reply) override;
  std::unique_ptr<core::Write> NewWrite(Txn txn, Delivery delivery) override;
  core::Pending Grant(Lease wanted, const core::Attempt& attempt,
                      core::Reply<Lease> reply) override;
  core::Pending Refresh(LeaseId id, const core::Attempt& attempt,
                        core::Reply<Lease> reply) override;
  core::Pending Revoke(LeaseId id, const core::Attempt& attempt,
                       core::Reply<core::Nothing> reply) override;
  core::Pending TimeToLive(LeaseId id, bool keys, const core::Attempt& attempt,
                           core::Reply<LeaseInfo> reply) override;
  core::Pending ListLeases(core::Loop& loop, const core::Attempt& attempt,
                           core::Reply<std::vector<LeaseId>> reply) override;
  void AskForProgress() override { parts_->watches.AskForProgress(); }
  core::Pending Watch(const KeyRange& range, std::optional<Revision> after,
                      const core::Attempt& attempt, core::WatchSink& sink) override;
  ConnectionState state() const override { return parts_->router.state(); }
  bool keeps_history() const override { return true; }
  std::size_t max_request_bytes() const override { return settings_.max_request_bytes; }
  core::Pending TidyUp(core::Task done) override {
    return parts_->receipts.TidyUp(std::move(done));
  }
  void Disconnect() override { parts_->router.Disconnect(); }

  core::Pending Compact(Revision revision, const core::Attempt& attempt,
                        core::Reply<core::Nothing> reply);

  // For the requests that are no part of a Store.
  RpcClient& rpc() const { return parts_->rpc; }

 private:
  // Each uses only those before it.
  struct Parts {
    Parts(core::Connection& connection, Queue& queue, const Settings& settings);

    Router router;
    RpcClient rpc;
    MemberFollower follower;
    Refresher refresher;
    Receipts receipts;
    Watches watches;
    Batcher batcher;
  };

  Queue& queue_;
  const Settings settings_;
  std::unique_ptr<Parts> parts_;
};

// `connection` is an etcd client's.
inline EtcdBackend& BackendOf(const core::Connection& connection) {
  return static_cast<EtcdBackend&>(connection.backend());
}

}  // namespace muster::etcd
