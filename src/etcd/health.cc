#include "etcd/health.h"

#include <algorithm>
#include <list>
#include <memory>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "etcd/classify.h"
#include "etcd/link.h"
#include "muster_wire.pb.h"

namespace muster::etcd {
namespace {

using core::Failure;
using core::Outcome;

class EndpointCheck {
 public:
  EndpointCheck(RpcClient& client, const Endpoint& endpoint, Duration timeout, core::Task done)
      : link_(client, endpoint), status_{.endpoint = endpoint.Name()}, done_(std::move(done)) {
    limit_ = loop().After(timeout, [this, timeout] {
      End(absl::UnavailableError((status_.version.empty()
                                      ? "no answer within "
                                      : "it gives its status, but no data within ") +
                                 core::FormatDuration(timeout)));
    });
    // The first request pays for connecting, and shows whether there is a leader to log in with.
    Ask(/*first=*/true);
  }

  const EndpointStatus& status() const { return status_; }
  std::uint64_t cluster_id() const { return status_.error.ok() ? cluster_id_ : 0; }

 private:
  core::Loop& loop() const { return link_.router.loop(); }

  void Ask(bool first) {
    asked_ = loop().Now();
    step_ = link_.rpc.Call<wire::StatusResponse>(
        {.method = Method::kStatus,
         .request = std::make_shared<wire::StatusRequest>(),
         .attempt = {.timeout = kForever},
         .patient = true,
         .anonymous = first,
         .require_leader = false},
        [this, first](Outcome<wire::StatusResponse> outcome) {
          if (const auto* response = std::get_if<wire::StatusResponse>(&outcome)) {
            Record(*response);
            if (!status_.has_leader || status_.learner) return End(absl::OkStatus());
            return first ? LogIn() : Read();
          }
          const absl::Status& why = std::get_if<Failure>(&outcome)->status;
          const bool denied = absl::IsPermissionDenied(why);
          if (link_.router.Current() == nullptr) return End(why);
          if (first && (denied || absl::IsUnauthenticated(why))) return LogIn();
          denied ? AskForAlarms() : End(why);
        });
  }

  void LogIn() {
    step_ = link_.rpc.FindRoute({.timeout = kForever}, false, [this](const Outcome<Route>& route) {
      const auto* failure = std::get_if<Failure>(&route);
      if (failure == nullptr) return Ask(/*first=*/false);
      // A learner takes no login, so where its status needs one, this is all that it tells.
      status_.learner = absl::StrContains(failure->status.message(), "not supported for learner");
      status_.restricted = status_.has_leader = status_.learner;
      End(status_.learner ? absl::OkStatus() : failure->status);
    });
  }

  // Some releases of etcd give their status to root alone.
  void AskForAlarms() {
    status_.restricted = status_.has_leader = true;  // It has just served a login.
    status_.latency = std::chrono::duration_cast<std::chrono::microseconds>(loop().Now() - asked_);
    step_ = link_.rpc.Call<wire::AlarmResponse>(
        {.method = NamedMethod{"/etcdserverpb.Maintenance/Alarm",
                               &wire::AlarmResponse::default_instance()},
         .request = std::make_shared<wire::AlarmRequest>(),
         .attempt = {.timeout = kForever},
         .patient = true},
        [this](const Outcome<wire::AlarmResponse>& outcome) {
          if (const auto* response = std::get_if<wire::AlarmResponse>(&outcome)) {
            Record(response->header());
            for (const auto& raised : response->alarms())
              Note(wire::AlarmType_Name(raised.alarm()));
          }
          Read();
        });
  }

  // Any answer will do, a denial included.
  void Read() {
    step_ = link_.rpc.Call<wire::RangeResponse>(
        {.method = Method::kRange,
         .request = std::make_shared<wire::RangeRequest>(ProbingRead()),
         .attempt = {.timeout = kForever},
         .patient = true},
        [this](const Outcome<wire::RangeResponse>& outcome) {
          const auto* failure = std::get_if<Failure>(&outcome);
          if (failure == nullptr || failure->retry == Failure::Retry::kNever) {
            return End(absl::OkStatus());
          }
          if (Classify(failure->status) != Fault::kNoLeader) return End(failure->status);
          status_.leader_id = 0;
          status_.has_leader = false;
          End(absl::OkStatus());
        });
  }

  void Record(const wire::ResponseHeader& header) {
    cluster_id_ = header.cluster_id();
    status_.member_id = header.member_id();
    status_.revision = header.revision();
    status_.raft_term = header.raft_term();
  }

  void Record(const wire::StatusResponse& response) {
    Record(response.header());
    status_.leader_id = response.leader();
    status_.has_leader = response.leader() != 0;
    status_.learner = response.islearner();
    status_.version = response.version();
    status_.database_bytes = response.dbsize();
    status_.database_bytes_in_use = response.dbsizeinuse();
    status_.raft_index = response.raftindex();
    status_.latency = std::chrono::duration_cast<std::chrono::microseconds>(loop().Now() - asked_);
    for (const std::string& error : response.errors()) Note(error);
  }

  void Note(const std::string& trouble) {
    std::vector<std::string>& alarms = status_.alarms;
    for (const char* alarm : {"NOSPACE", "CORRUPT"}) {
      if (absl::StrContains(trouble, alarm) &&
          std::count(alarms.begin(), alarms.end(), alarm) == 0) {
        alarms.emplace_back(alarm);
      }
    }
  }

  void End(const absl::Status& error) {
    if (!error.ok()) {
      const absl::string_view cause =
          absl::StripPrefix(error.message(), "cannot use etcd at " + status_.endpoint + ": ");
      status_ = {.endpoint = status_.endpoint,
                 .error = core::WithMessage(error, core::ToStd(cause))};
      if (absl::IsUnavailable(error)) status_.error = core::MarkUnreachable(status_.error);
    }
    step_.Cancel();
    // Later, because the router that is calling may be destroyed by it.
    limit_ = loop().Soon(std::move(done_));
  }

  Link link_;
  EndpointStatus status_;
  std::uint64_t cluster_id_ = 0;
  core::TimePoint asked_{};
  core::Task done_;
  core::Pending limit_;
  core::Pending step_;
};

struct Survey {
  void Start(RpcClient& client, Duration timeout) {
    for (const Endpoint& endpoint : client.router().dialling().endpoints) {
      checks.emplace_back(client, endpoint, timeout, [this] { OneEnded(); });
    }
  }

  // Clients that spread over two clusters would each see half of the job.
  EndpointStatus Judge(const EndpointCheck& check) const {
    for (const EndpointCheck& other : checks) {
      const std::uint64_t ours = check.cluster_id(), theirs = other.cluster_id();
      if (ours == 0 || theirs == 0 || ours == theirs) continue;
      return {.endpoint = check.status().endpoint,
              .error = absl::FailedPreconditionError("it belongs to another cluster than " +
                                                     other.status().endpoint)};
    }
    return check.status();
  }

  void OneEnded() {
    if (++ended < checks.size()) return;
    std::vector<EndpointStatus> statuses;
    for (const EndpointCheck& check : checks) statuses.push_back(Judge(check));
    std::exchange(reply, nullptr)(std::move(statuses));
  }

  core::Reply<std::vector<EndpointStatus>> reply;
  std::size_t ended = 0;
  core::Pending discovery;
  std::list<EndpointCheck> checks;
};

}  // namespace

core::Pending CheckHealth(RpcClient& client, Duration timeout,
                          core::Reply<std::vector<EndpointStatus>> reply) {
  auto survey = std::make_unique<Survey>();
  survey->reply = std::move(reply);
  const std::vector<Endpoint> known = client.router().dialling().endpoints;
  if (std::any_of(known.begin(), known.end(), [](const Endpoint& one) { return one.IsSrv(); })) {
    // The search for a member looks the records up.
    survey->discovery = client.router().WhenReady(
        timeout / 2, [&survey = *survey, &client, timeout](const auto& /*either*/) {
          survey.Start(client, timeout - timeout / 2);
        });
  } else {
    survey->Start(client, timeout);
  }
  return core::Pending([survey = std::move(survey)] {});
}

core::Pending CheckEndpoint(RpcClient& client, const Endpoint& endpoint, Duration timeout,
                            absl::AnyInvocable<void(EndpointStatus) &&> done) {
  auto check = std::make_unique<std::optional<EndpointCheck>>();
  check->emplace(client, endpoint, timeout, [&check = *check, done = std::move(done)]() mutable {
    std::move(done)(check->status());
  });
  return core::Pending([check = std::move(check)] {});
}

}  // namespace muster::etcd
