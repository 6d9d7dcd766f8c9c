// The cluster's own list of its members, and following it.
#pragma once

#include <vector>

#include "etcd/rpc_client.h"
#include "muster/etcd_client.h"

namespace muster::wire {
class Member;
}  // namespace muster::wire

namespace muster::etcd {

MemberInfo ToMemberInfo(const wire::Member& member);

// As the member in use knows it.
core::Pending ListMembers(RpcClient& rpc, const core::Attempt& attempt,
                          core::Reply<std::vector<MemberInfo>> reply);

// The client URLs of `member` that a client of `known` may dial. If those all have TLS, so do
// these.
std::vector<Endpoint> ClientEndpoints(const MemberInfo& member, const std::vector<Endpoint>& known);

// Tells the router of the voting members, every `interval` while it is connected. Never, if zero.
class MemberFollower {
 public:
  MemberFollower(RpcClient& rpc, Duration interval);

 private:
  void AskAfter(Duration wait);
  void Take(const core::Outcome<std::vector<MemberInfo>>& outcome);

  RpcClient& rpc_;
  const Duration interval_;
  core::LogThrottle log_;
  core::Pending step_;
};

}  // namespace muster::etcd
