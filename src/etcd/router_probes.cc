// How the router examines one member. What it makes of the findings is in router.cc.
#include "absl/strings/match.h"
#include "etcd/classify.h"
#include "etcd/diagnose.h"
#include "etcd/router.h"
#include "muster_wire.pb.h"

namespace muster::etcd {

wire::RangeRequest ProbingRead() {
  wire::RangeRequest request;
  request.set_key("/muster/probe");
  request.set_count_only(true);
  return request;
}

void Router::Probe(Member& member) {
  if (member.probe) return;
  member.asked = member.ready();
  member.probe_sent = loop_.Now();
  member.probe = member.channel->Call(
      Method::kStatus, wire::StatusRequest(), {},
      [this, &member](const absl::StatusOr<Message*>& reply) { Probed(member, reply); });
  member.probe_limit = loop_.After(silence_limit_, [this, &member] {
    if (&member == current_) return;  // Supervise judges that one.
    member.HangUp();
    EndProbe(member, Silent(silence_limit_));
  });
}

void Router::Probed(Member& member, const absl::StatusOr<Message*>& reply) {
  if (!reply.ok() && Classify(reply.status()) == Fault::kUnknown) {
    if (member.ready()) return EndProbe(member, member.problem);
    member.probe = Diagnose(loop_, member, reply.status(), [this, &member](absl::Status cause) {
      EndProbe(member, std::move(cause));
    });
    return;
  }
  // Any other refusal, such as for want of a login, is still an answer from a member with a leader.
  const auto* status = reply.ok() ? static_cast<const wire::StatusResponse*>(*reply) : nullptr;
  const auto& header =
      status != nullptr ? status->header() : wire::ResponseHeader::default_instance();
  Heard(member, header);
  const bool learner = status != nullptr && status->islearner();
  const bool headless =
      status != nullptr ? status->leader() == 0 : Classify(reply.status()) == Fault::kNoLeader;
  member.leaderless = on_change_ && (learner || headless);
  if (status != nullptr) members_.Identify(member, header.cluster_id());
  if (member.leaderless) {
    return EndProbe(member,
                    absl::UnavailableError(learner ? "it is a learner" : "etcdserver: no leader"));
  }
  if (!member.identified) return AskForClusterId(member);
  if (current_ != nullptr) {
    ProbeRead(member);
  } else {
    EndProbe(member, absl::OkStatus());
  }
  DropWhatTheOldLeaderTook(member);
}

// Newer servers give their status only after a login, but name their cluster when they refuse a
// watch.
void Router::AskForClusterId(Member& member) {
  std::unique_ptr<Stream> stream = member.channel->Open(
      StreamMethod::kWatch, {}, [this, &member](const absl::StatusOr<Message*>& reply) {
        const auto* refusal =
            reply.ok() ? static_cast<const wire::WatchResponse*>(*reply) : nullptr;
        if (refusal != nullptr) Heard(member, refusal->header());
        members_.Identify(member, refusal != nullptr ? refusal->header().cluster_id() : 0);
        EndProbe(member, absl::OkStatus());
      });
  wire::WatchRequest empty_range;
  empty_range.mutable_create_request()->set_key("/");
  empty_range.mutable_create_request()->set_range_end("/");
  stream->Send(empty_range);
  member.probe = core::Pending([stream = std::move(stream)] {});
}

void Router::ProbeRead(Member& member) {
  member.reading_since = loop_.Now();
  member.probe = member.channel->Call(
      Method::kRange, ProbingRead(), {},
      [this, &member, floor = revision_](const absl::StatusOr<Message*>& reply) {
        const Fault fault = reply.ok() ? Fault::kRejected : Classify(reply.status());
        EndProbe(member, absl::OkStatus());
        if (fault == Fault::kNoLeader) return FoundLeaderless(member, reply.status());
        if (fault == Fault::kUnknown) {
          if (absl::StrContains(reply.status().message(), "leader changed")) Probe(member);
          return;
        }
        const auto* read = reply.ok() ? static_cast<const wire::RangeResponse*>(*reply) : nullptr;
        Served(member, read != nullptr ? read->header() : wire::ResponseHeader::default_instance(),
               floor);
        member.probe_took = core::Elapsed(member.probe_sent, loop_.Now());
        DropWhatTheOldLeaderTook(member);
      });
}

void Router::EndProbe(Member& member, absl::Status problem) {
  member.problem = std::move(problem);
  member.ForgetProbe();
  member.probe_ended = loop_.Now();
  ReviewAt(loop_.Now());
}

}  // namespace muster::etcd
