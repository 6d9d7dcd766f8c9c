#include "etcd/member_list.h"

#include <algorithm>
#include <memory>

#include "base/status.h"
#include "muster_wire.pb.h"

namespace muster::etcd {
namespace {

// While the list cannot be had, a long interval is not waited out.
constexpr Duration kListRetry{500};

}  // namespace

MemberInfo ToMemberInfo(const wire::Member& member) {
  return {.id = member.id(),
          .name = member.name(),
          .urls = {member.clienturls().begin(), member.clienturls().end()},
          .learner = member.islearner(),
          .peer_urls = {member.peerurls().begin(), member.peerurls().end()}};
}

core::Pending ListMembers(RpcClient& rpc, const core::Attempt& attempt,
                          core::Reply<std::vector<MemberInfo>> reply) {
  return rpc.Call<wire::MemberListResponse>(
      {Method::kMemberList, std::make_shared<wire::MemberListRequest>(), attempt},
      Then<wire::MemberListResponse>(std::move(reply), [](const wire::MemberListResponse& list) {
        std::vector<MemberInfo> members;
        for (const wire::Member& member : list.members()) members.push_back(ToMemberInfo(member));
        return members;
      }));
}

std::vector<Endpoint> ClientEndpoints(const MemberInfo& member,
                                      const std::vector<Endpoint>& known) {
  const bool tls_only =
      std::all_of(known.begin(), known.end(), [](const Endpoint& one) { return one.tls; });
  std::vector<Endpoint> endpoints;
  for (const std::string& url : member.urls) {
    const auto parsed = ParseEndpoints({url}, tls_only);
    if (!parsed.ok()) continue;
    const Endpoint& endpoint = parsed->endpoints.front();
    if (endpoint.tls || !tls_only) endpoints.push_back(endpoint);
  }
  return endpoints;
}

MemberFollower::MemberFollower(RpcClient& rpc, Duration interval) : rpc_(rpc), interval_(interval) {
  if (interval > Duration::zero()) AskAfter(std::min(interval, kListRetry));
}

void MemberFollower::AskAfter(Duration wait) {
  step_ = rpc_.router().loop().After(wait, [this] {
    if (rpc_.router().Current() == nullptr) return AskAfter(std::min(interval_, kListRetry));
    step_ = ListMembers(rpc_, {.timeout = RetryPolicy().attempt_timeout},
                        [this](const auto& outcome) { Take(outcome); });
  });
}

void MemberFollower::Take(const core::Outcome<std::vector<MemberInfo>>& outcome) {
  if (const auto* failure = std::get_if<core::Failure>(&outcome)) {
    if (failure->retry != core::Failure::Retry::kNever) {
      return AskAfter(std::min(interval_, kListRetry));
    }
    log_.Log(rpc_.router().loop().Now(), LogLevel::kWarning,
             "cannot follow etcd's member list: " + core::MessageOf(failure->status));
    return AskAfter(interval_);
  }
  const std::vector<Endpoint> known = rpc_.router().dialling().endpoints;
  std::vector<Endpoint> voters;
  for (const MemberInfo& member : *std::get_if<std::vector<MemberInfo>>(&outcome)) {
    if (member.learner) continue;
    for (Endpoint& endpoint : ClientEndpoints(member, known)) voters.push_back(std::move(endpoint));
  }
  rpc_.router().SetAdvertised(std::move(voters));
  AskAfter(interval_);
}

}  // namespace muster::etcd
