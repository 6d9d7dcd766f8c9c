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
#include "muster_wire.pb.h"

namespace muster::etcd {
namespace {

using core::Failure;
using core::Outcome;

class EndpointCheck {
 public:
  EndpointCheck(core::Loop& loop, Queue& queue, const Settings& settings, const Endpoint& endpoint,
                Duration timeout, core::Task done)
      : router_(loop, queue, {endpoint}, settings.tls, nullptr),
        rpc_(router_, settings.credentials),
        status_{.endpoint = endpoint.Name()},
        done_(std::move(done)) {
    limit_ = loop.After(timeout, [this, timeout] {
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
  void Ask(bool first) {
    step_ = rpc_.Call<wire::StatusResponse>(
        {.method = Method::kStatus,
         .request = std::make_shared<wire::StatusRequest>(),
         .attempt = {.timeout = kForever},
         .patient = true,
         .anonymous = first,
         .require_leader = false},
        [this, first, asked = router_.loop().Now()](Outcome<wire::StatusResponse> outcome) {
          if (const auto* response = std::get_if<wire::StatusResponse>(&outcome)) {
            Record(*response, router_.loop().Now() - asked);
            if (response->leader() == 0) return End(absl::OkStatus());
            return first ? LogIn() : Read();
          }
          const absl::Status& why = std::get_if<Failure>(&outcome)->status;
          const bool wants_login = absl::IsUnauthenticated(why) || absl::IsPermissionDenied(why);
          first&& wants_login&& router_.Current() != nullptr ? LogIn() : End(why);
        });
  }

  void LogIn() {
    step_ = rpc_.FindRoute({.timeout = kForever}, false, [this](const Outcome<Route>& route) {
      const auto* failure = std::get_if<Failure>(&route);
      failure != nullptr ? End(failure->status) : Ask(/*first=*/false);
    });
  }

  // Any answer will do, a denial included.
  void Read() {
    step_ = rpc_.Call<wire::RangeResponse>(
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
          End(absl::OkStatus());
        });
  }

  void Record(const wire::StatusResponse& response, std::chrono::nanoseconds latency) {
    cluster_id_ = response.header().cluster_id();
    status_.member_id = response.header().member_id();
    status_.leader_id = response.leader();
    status_.version = response.version();
    status_.revision = response.header().revision();
    status_.database_bytes = response.dbsize();
    status_.latency = std::chrono::duration_cast<std::chrono::microseconds>(latency);
    status_.alarms.clear();
    for (const char* alarm : {"NOSPACE", "CORRUPT"}) {
      if (std::any_of(response.errors().begin(), response.errors().end(),
                      [&](const std::string& error) { return absl::StrContains(error, alarm); })) {
        status_.alarms.emplace_back(alarm);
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
    limit_ = router_.loop().Soon(std::move(done_));
  }

  Router router_;
  RpcClient rpc_;
  EndpointStatus status_;
  std::uint64_t cluster_id_ = 0;
  core::Task done_;
  core::Pending limit_;
  core::Pending step_;
};

struct Survey {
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
  std::list<EndpointCheck> checks;
};

}  // namespace

core::Pending CheckHealth(core::Loop& loop, Queue& queue, const Settings& settings,
                          Duration timeout, core::Reply<std::vector<EndpointStatus>> reply) {
  auto survey = std::make_unique<Survey>();
  survey->reply = std::move(reply);
  for (const Endpoint& endpoint : settings.endpoints) {
    survey->checks.emplace_back(loop, queue, settings, endpoint, timeout,
                                [&survey = *survey] { survey.OneEnded(); });
  }
  return core::Pending([survey = std::move(survey)] {});
}

}  // namespace muster::etcd
