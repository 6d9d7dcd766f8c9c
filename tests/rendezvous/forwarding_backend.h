// Lets a test meddle with some of a client's requests, and pass on the rest.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "store/access.h"
#include "store/backend.h"
#include "store/connection.h"

namespace muster::test {

class ForwardingBackend : public core::Backend {
 public:
  explicit ForwardingBackend(Backend& inner) : inner_(inner) {}

  std::unique_ptr<core::Write> NewWrite(Txn txn, Delivery delivery) override {
    return inner_.NewWrite(std::move(txn), delivery);
  }
  void Start(core::Connection& /*connection*/) override {}
  core::Pending Read(const core::ReadRequest& request, const core::Attempt& attempt,
                     core::Reply<core::Page> reply) override {
    return inner_.Read(request, attempt, std::move(reply));
  }
  core::Pending Grant(Lease wanted, const core::Attempt& attempt,
                      core::Reply<Lease> reply) override {
    return inner_.Grant(wanted, attempt, std::move(reply));
  }
  core::Pending Refresh(LeaseId id, const core::Attempt& attempt,
                        core::Reply<Lease> reply) override {
    return inner_.Refresh(id, attempt, std::move(reply));
  }
  core::Pending Revoke(LeaseId id, const core::Attempt& attempt,
                       core::Reply<core::Nothing> reply) override {
    return inner_.Revoke(id, attempt, std::move(reply));
  }
  core::Pending TimeToLive(LeaseId id, bool keys, const core::Attempt& attempt,
                           core::Reply<LeaseInfo> reply) override {
    return inner_.TimeToLive(id, keys, attempt, std::move(reply));
  }
  core::Pending Watch(const KeyRange& range, std::optional<Revision> after,
                      const core::Attempt& attempt, core::WatchSink& sink) override {
    return inner_.Watch(range, after, attempt, sink);
  }
  ConnectionState state() const override { return inner_.state(); }

 private:
  Backend& inner_;
};

// A store whose requests reach `client` through a Meddler. `client` must outlive it.
template <class Meddler, class... Args>
Store Behind(const Store& client, Args&... args) {
  core::Connection& inner = *core::Access::ConnectionOf(client);
  const std::shared_ptr<core::Loop> loop(core::Access::ConnectionOf(client), &inner.loop());
  return core::Access::MakeStore(
      core::Connection::Create(loop, std::make_unique<Meddler>(inner.backend(), args...)), {}, {});
}

}  // namespace muster::test
