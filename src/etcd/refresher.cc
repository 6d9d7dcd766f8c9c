#include "etcd/refresher.h"

#include <chrono>
#include <cstdint>
#include <utility>

#include "base/status.h"
#include "muster_wire.pb.h"

namespace muster::etcd {
namespace {

std::shared_ptr<const Message> RefreshOf(LeaseId id) {
  auto request = std::make_shared<wire::LeaseKeepAliveRequest>();
  request->set_id(static_cast<std::int64_t>(id));
  return request;
}

core::Outcome<Lease> Refreshed(const wire::LeaseKeepAliveResponse& response, const Route& route) {
  if (response.ttl() > 0) {
    return Lease{LeaseId{response.id()}, std::chrono::seconds(response.ttl())};
  }
  return core::Failure{.status = core::LeaseLostError("the lease has ended"),
                       .endpoint = route.member->name};
}

}  // namespace

void Refresher::Waiter::Answer(core::Outcome<Lease> outcome) {
  if (own_stream) own_stream->Close();
  if (auto first = std::exchange(reply, nullptr)) std::move(first)(std::move(outcome));
}

Refresher::Refresher(RpcClient& rpc)
    : rpc_(rpc),
      stream_(rpc, StreamMethod::kLeaseKeepAlive,
              {.on_message = [this](const Message& message) { OnMessage(message); },
               .on_end = [this](const core::Failure& why) { OnEnd(why); }}) {}

core::Pending Refresher::Refresh(LeaseId id, const core::Attempt& attempt,
                                 core::Reply<Lease> reply) {
  const auto waiter = std::make_shared<Waiter>(Waiter{attempt, std::move(reply)});
  if (proxied_) {
    AskAlone(id, *waiter);
  } else {
    const bool opens = stream_.closed();
    waiters_.emplace(id, waiter);
    stream_.Ask(RefreshOf(id), attempt);
    // For a lease that does not exist, etcd gives a TTL of 0 and its proxy one of -1.
    if (opens) stream_.Ask(RefreshOf(LeaseId::kNone), attempt);
  }
  return core::Pending([waiter] { waiter->reply = nullptr; });
}

void Refresher::AskAlone(LeaseId id, Waiter& waiter) {
  SharedStream::Handlers handlers{
      .on_message =
          [&waiter](const Message& message) {
            const auto& response = static_cast<const wire::LeaseKeepAliveResponse&>(message);
            waiter.own_stream->Answered(response.header());
            waiter.Answer(Refreshed(response, waiter.own_stream->route()));
          },
      .on_end = [&waiter](const core::Failure& why) { waiter.Answer(why); }};
  waiter.own_stream =
      std::make_unique<SharedStream>(rpc_, StreamMethod::kLeaseKeepAlive, std::move(handlers));
  waiter.own_stream->Ask(RefreshOf(id), waiter.attempt);
}

void Refresher::OnMessage(const Message& message) {
  const auto& response = static_cast<const wire::LeaseKeepAliveResponse&>(message);
  stream_.Answered(response.header());
  const LeaseId id{response.id()};
  if (id == LeaseId::kNone && response.ttl() < 0) {
    proxied_ = true;
    stream_.Close();
    for (const auto& [lease, waiter] : std::exchange(waiters_, {})) {
      if (waiter->reply) AskAlone(lease, *waiter);
    }
    return;
  }
  const auto oldest = waiters_.lower_bound(id);
  if (oldest == waiters_.end() || oldest->first != id) return;
  waiters_.extract(oldest).mapped()->Answer(Refreshed(response, stream_.route()));
}

void Refresher::OnEnd(const core::Failure& why) {
  for (const auto& [id, waiter] : std::exchange(waiters_, {})) waiter->Answer(why);
}

}  // namespace muster::etcd
