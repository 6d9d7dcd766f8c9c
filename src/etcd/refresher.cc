#include "etcd/refresher.h"

#include <utility>

#include "core/status.h"
#include "muster_wire.pb.h"

namespace muster::etcd {
namespace {

void Answer(core::Reply<Lease>& waiting, core::Outcome<Lease> outcome) {
  if (auto reply = std::exchange(waiting, nullptr)) std::move(reply)(std::move(outcome));
}

}  // namespace

Refresher::Refresher(Caller& caller)
    : stream_(caller, StreamMethod::kLeaseKeepAlive,
              {.on_message = [this](const Message& message) { OnMessage(message); },
               .on_end = [this](const core::Failure& why) { OnEnd(why); }}) {}

core::Pending Refresher::Refresh(LeaseId id, const core::Attempt& attempt,
                                 core::Reply<Lease> reply) {
  auto request = std::make_shared<wire::LeaseKeepAliveRequest>();
  request->set_id(static_cast<std::int64_t>(id));
  replies_.push_back(std::make_shared<core::Reply<Lease>>(std::move(reply)));
  stream_.Ask(std::move(request), attempt);
  return core::Pending([reply = replies_.back()] { *reply = nullptr; });
}

void Refresher::OnMessage(const Message& message) {
  if (replies_.empty()) return;
  const auto& response = static_cast<const wire::LeaseKeepAliveResponse&>(message);
  stream_.Answered(response.header().raft_term());
  const auto reply = std::move(replies_.front());
  replies_.pop_front();
  if (response.ttl() > 0) {
    return Answer(*reply, Lease{LeaseId{response.id()}, std::chrono::seconds(response.ttl())});
  }
  Answer(*reply, core::Failure{.status = core::LeaseLostError("the lease has ended"),
                               .endpoint = stream_.route().member->name});
}

void Refresher::OnEnd(const core::Failure& why) {
  for (const auto& reply : std::exchange(replies_, {})) Answer(*reply, why);
}

}  // namespace muster::etcd
