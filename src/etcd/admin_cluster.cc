// EtcdAdmin's calls about members and their upkeep.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "etcd/admin_call.h"
#include "etcd/health.h"
#include "etcd/member_list.h"
#include "io/host_port.h"
#include "muster/etcd_admin.h"

namespace muster {
namespace {

using etcd::AdminCall;
using etcd::RpcClient;
using Urls = std::vector<std::string>;

std::string AboutMember(const char* call, std::uint64_t id) {
  return absl::StrCat(call, " ", absl::Hex(id));
}

wire::MemberRequest MemberRequest(std::uint64_t id, const Urls& peer_urls = {}) {
  wire::MemberRequest request;
  request.set_id(id);
  request.mutable_peerurls()->Add(peer_urls.begin(), peer_urls.end());
  return request;
}

bool SameUrls(const Urls& a, const Urls& b) {
  return std::is_permutation(a.begin(), a.end(), b.begin(), b.end());
}

// etcd does not check those of an update, and every member then crashes on one that is malformed.
absl::Status CheckPeerUrls(const Urls& urls) {
  if (urls.empty()) return absl::InvalidArgumentError("no peer URL was given");
  for (const std::string_view url : urls) {
    if (absl::Status safe = core::CheckNoSecret(url); !safe.ok()) return safe;
    const bool known = url.starts_with("http://") || url.starts_with("https://") ||
                       url.starts_with("unix://") || url.starts_with("unixs://");
    if (!known || url.find('%') != std::string_view::npos ||
        !core::ParseHostPort(url.substr(url.find("://") + 3)).ok()) {
      return absl::InvalidArgumentError("the peer URL " + core::Quote(url) +
                                        " is not like http://host:2380");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<MemberInfo> FindMember(const EtcdAdmin& admin, const AdminCall& call,
                                      absl::FunctionRef<bool(const MemberInfo&)> wanted) {
  const auto members = admin.ListMembers(call.Left());
  if (!members.ok()) return members.status();
  const auto found = std::find_if(members->begin(), members->end(), wanted);
  if (found == members->end()) return absl::NotFoundError("the cluster has no such member");
  return *found;
}

absl::StatusOr<MemberInfo> MemberWithId(const EtcdAdmin& admin, const AdminCall& call,
                                        std::uint64_t id) {
  return FindMember(admin, call, [id](const MemberInfo& member) { return member.id == id; });
}

absl::StatusOr<bool> WasFound(const absl::Status& search) {
  if (search.ok() || absl::IsNotFound(search)) return search.ok();
  return search;
}

absl::StatusOr<MemberInfo> AddToCluster(const EtcdAdmin& admin, const AdminCall& call,
                                        const Urls& peer_urls, bool learner) {
  if (absl::Status valid = CheckPeerUrls(peer_urls); !valid.ok()) return call.Refuse(valid);
  wire::MemberAddRequest request;
  request.mutable_peerurls()->Add(peer_urls.begin(), peer_urls.end());
  request.set_islearner(learner);
  absl::StatusOr<MemberInfo> added;
  const absl::Status status = call.Change(
      [&] {
        added = FindMember(admin, call, [&](const MemberInfo& member) {
          return member.learner == learner && SameUrls(member.peer_urls, peer_urls);
        });
        return WasFound(added.status());
      },
      absl::AlreadyExistsError("a member has those peer URLs already"),
      [&] {
        const auto reply =
            call.WriteOnce<wire::MemberAddResponse>("/etcdserverpb.Cluster/MemberAdd", request);
        if (reply.ok()) added = etcd::ToMemberInfo(reply->member());
        return reply.status();
      });
  if (!status.ok()) return status;
  return added;
}

absl::StatusOr<std::uint64_t> LeaderId(const AdminCall& call) {
  using Response = wire::StatusResponse;
  return call.RepeatCaughtUp<std::uint64_t>(
      [](RpcClient& rpc, const core::Attempt& attempt, core::Reply<std::uint64_t> reply) {
        return rpc.Call<Response>(
            {etcd::Method::kStatus, std::make_shared<wire::StatusRequest>(), attempt},
            etcd::Then<Response>(std::move(reply),
                                 [](const Response& status) { return status.leader(); }));
      });
}

// The client's own endpoints come first: what a member advertises may be out of its reach.
absl::StatusOr<etcd::Endpoint> EndpointOf(const RetryingEtcdClient& client, const AdminCall& call,
                                          std::uint64_t id) {
  const auto statuses = client.Health(call.Left());
  if (!statuses.ok()) return statuses.status();
  const auto dialling = call.CurrentDialling();
  if (!dialling.ok()) return dialling.status();
  for (const EndpointStatus& status : *statuses) {
    for (const etcd::Endpoint& endpoint : dialling->endpoints) {
      if (status.member_id == id && status.endpoint == endpoint.Name()) return endpoint;
    }
  }
  const auto member = MemberWithId(EtcdAdmin(client), call, id);
  if (!member.ok()) return member.status();
  const auto advertised = etcd::ClientEndpoints(*member, dialling->endpoints);
  if (!advertised.empty()) return advertised.front();
  return absl::FailedPreconditionError(
      AboutMember("no endpoint of this client leads to the leader,", id));
}

}  // namespace

absl::StatusOr<EtcdAdmin> EtcdAdmin::Create(EtcdOptions options) {
  const auto client = RetryingEtcdClient::Create(std::move(options));
  if (!client.ok()) return client.status();
  return EtcdAdmin(*client);
}

absl::StatusOr<std::vector<MemberInfo>> EtcdAdmin::ListMembers(const CallOptions& options) const {
  return AdminCall(client_, "ListMembers", options)
      .RepeatCaughtUp<std::vector<MemberInfo>>(etcd::ListMembers);
}

absl::StatusOr<MemberInfo> EtcdAdmin::AddMember(const Urls& peer_urls,
                                                const CallOptions& options) const {
  return AddToCluster(*this, AdminCall(client_, "AddMember", options), peer_urls, false);
}

absl::StatusOr<MemberInfo> EtcdAdmin::AddLearner(const Urls& peer_urls,
                                                 const CallOptions& options) const {
  return AddToCluster(*this, AdminCall(client_, "AddLearner", options), peer_urls, true);
}

absl::Status EtcdAdmin::PromoteMember(std::uint64_t id, const CallOptions& options) const {
  const AdminCall call(client_, AboutMember("PromoteMember", id), options);
  return call.Change(
      [&]() -> absl::StatusOr<bool> {
        const auto member = MemberWithId(*this, call, id);
        if (!member.ok()) return member.status();
        return !member->learner;
      },
      absl::OkStatus(),
      [&] {
        return call.WriteOnce("/etcdserverpb.Cluster/MemberPromote", MemberRequest(id)).status();
      });
}

absl::Status EtcdAdmin::UpdateMember(std::uint64_t id, const Urls& peer_urls,
                                     const CallOptions& options) const {
  const AdminCall call(client_, AboutMember("UpdateMember", id), options);
  if (absl::Status valid = CheckPeerUrls(peer_urls); !valid.ok()) return call.Refuse(valid);
  return call.Change(
      [&]() -> absl::StatusOr<bool> {
        const auto member = MemberWithId(*this, call, id);
        if (!member.ok()) return member.status();
        if (!member->learner) return SameUrls(member->peer_urls, peer_urls);
        return absl::FailedPreconditionError(
            "it is a learner, which etcd may mark as a voter; remove it and add it again");
      },
      absl::OkStatus(),
      [&] {
        return call.WriteOnce("/etcdserverpb.Cluster/MemberUpdate", MemberRequest(id, peer_urls))
            .status();
      });
}

absl::Status EtcdAdmin::RemoveMember(std::uint64_t id, const CallOptions& options) const {
  const AdminCall call(client_, AboutMember("RemoveMember", id), options);
  return call.Change(
      [&] {
        const absl::StatusOr<bool> found = WasFound(MemberWithId(*this, call, id).status());
        return found.ok() ? !*found : found;
      },
      absl::NotFoundError("the cluster has no such member"),
      [&] {
        return call.WriteOnce("/etcdserverpb.Cluster/MemberRemove", MemberRequest(id)).status();
      });
}

absl::Status EtcdAdmin::MoveLeader(std::uint64_t id, const CallOptions& options) const {
  const AdminCall call(client_, AboutMember("MoveLeader", id), options);
  const AdminCall search(client_, "FindLeader", options);
  std::uint64_t leader = 0;
  return call.Change(
      [&]() -> absl::StatusOr<bool> {
        const absl::StatusOr<std::uint64_t> found = LeaderId(search);
        if (!found.ok()) return found.status();
        leader = *found;
        return leader == id;
      },
      absl::OkStatus(),
      [&] {
        const absl::StatusOr<etcd::Endpoint> at = EndpointOf(client_, call, leader);
        if (!at.ok()) return call.Refuse(at.status());
        return call.WriteOnce("/etcdserverpb.Maintenance/MoveLeader", MemberRequest(id), *at)
            .status();
      });
}

absl::StatusOr<EndpointStatus> EtcdAdmin::Status(std::string_view endpoint,
                                                 const CallOptions& options) const {
  const AdminCall call(client_, "Status of " + core::Quote(endpoint), options);
  const absl::StatusOr<etcd::Endpoint> member = call.ParseEndpoint(endpoint);
  if (!member.ok()) return member.status();
  return call.Repeat<EndpointStatus>([&](RpcClient& rpc, const core::Attempt& attempt,
                                         core::Reply<EndpointStatus> reply) {
    return etcd::CheckEndpoint(
        rpc, *member, attempt.timeout, [reply = std::move(reply)](EndpointStatus status) mutable {
          using Retry = core::Failure::Retry;
          if (status.error.ok()) return std::move(reply)(std::move(status));
          std::move(reply)(core::Failure{
              status.error, IsUnreachable(status.error) ? Retry::kAfterPause : Retry::kNever});
        });
  });
}

absl::StatusOr<KeyspaceHash> EtcdAdmin::HashKeys(std::string_view endpoint, Revision revision,
                                                 const CallOptions& options) const {
  const AdminCall call(client_, "HashKeys of " + core::Quote(endpoint), options);
  if (revision <= 0) return absl::InvalidArgumentError("HashKeys: the revision is not positive");
  wire::HashKVRequest request;
  request.set_revision(revision);
  const auto reply = call.AskMember<wire::HashKVResponse>(
      endpoint, "/etcdserverpb.Maintenance/HashKV", request, core::Effect::kNone);
  if (!reply.ok()) return reply.status();
  return KeyspaceHash{reply->hash(), std::max<Revision>(reply->compact_revision(), 0)};
}

absl::Status EtcdAdmin::Defragment(std::string_view endpoint, const CallOptions& options) const {
  return AdminCall(client_, "Defragment " + core::Quote(endpoint), options)
      .AskMember<wire::EmptyResponse>(endpoint, "/etcdserverpb.Maintenance/Defragment",
                                      wire::EmptyRequest(), core::Effect::kWrite)
      .status();
}

absl::StatusOr<std::vector<EtcdAlarm>> EtcdAdmin::ListAlarms(const CallOptions& options) const {
  const auto reply =
      AdminCall(client_, "ListAlarms", options)
          .Read<wire::AlarmResponse>("/etcdserverpb.Maintenance/Alarm", wire::AlarmRequest());
  if (!reply.ok()) return reply.status();
  std::vector<EtcdAlarm> alarms;
  for (const wire::AlarmMember& raised : reply->alarms()) {
    alarms.push_back({raised.memberid(), static_cast<EtcdAlarm::Kind>(raised.alarm())});
  }
  return alarms;
}

absl::Status EtcdAdmin::DisarmAlarm(const EtcdAlarm& alarm, const CallOptions& options) const {
  const AdminCall call(client_, AboutMember("DisarmAlarm of member", alarm.member_id), options);
  wire::AlarmRequest request;
  request.set_action(wire::AlarmRequest::DEACTIVATE);
  request.set_memberid(alarm.member_id);
  request.set_alarm(static_cast<wire::AlarmType>(alarm.kind));
  return call.Change(
      [&]() -> absl::StatusOr<bool> {
        const auto raised = ListAlarms(call.Left());
        if (!raised.ok()) return raised.status();
        return std::count(raised->begin(), raised->end(), alarm) == 0;
      },
      absl::OkStatus(),
      [&] { return call.WriteOnce("/etcdserverpb.Maintenance/Alarm", request).status(); });
}

}  // namespace muster
