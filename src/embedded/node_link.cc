#include "embedded/node_link.h"

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "embedded/http_backend.h"
#include "embedded/master_link.h"
#include "embedded/node_calls.h"
#include "store/access.h"
#include "store/await.h"
#include "store/retry.h"

namespace muster::embedded {

// Closes the store once the node that hosts the master has stopped or gone silent. On the loop.
class NodeLink::HostMonitor {
 public:
  HostMonitor(const std::shared_ptr<core::Connection>& connection, std::string master,
              Duration timeout)
      : connection_(*connection),
        owner_(connection),
        master_(std::move(master)),
        timeout_(timeout) {}

  const absl::Status& status() const { return status_; }

  void Observe(const http::Channel::Exchange& exchange, bool finished) {
    // A poll is meant to go unanswered for a while.
    if (!finished && hosted_ && !silence_ && exchange.lane != http::Lane::kPolls) StartTimer();
    if (!finished || !exchange.error.ok() || exchange.head.Field("server") != "muster") return;
    silence_.Cancel();
    if (hosted_ && !exchange.head.Field(kStoppedField).empty())
      return Lose(ReasonOf(exchange.body));
    // A node that is still waiting for its own job's master does not depend on this one.
    if (exchange.head.second == "200") hosted_ = !exchange.head.Field(kHostedField).empty();
  }

 private:
  void StartTimer() {
    static constexpr Duration kFrozen{1'000};
    core::Loop& loop = connection_.loop();
    const core::TimePoint due = core::Later(loop.Now(), timeout_);
    silence_ = loop.At(due, [this, due] {
      // Time in which this process did not run says nothing about the host.
      if (connection_.loop().Now() > core::Later(due, kFrozen)) return StartTimer();
      Lose("has not answered for " + core::FormatDuration(timeout_) +
           ": the node that hosts it is gone or cut off");
    });
  }

  void Lose(const std::string& why) {
    if (!status_.ok() || connection_.closed()) return;
    status_ = core::MarkUnreachable(absl::UnavailableError(
        absl::StrCat("the master at ", master_, " ", why,
                     ". For a job to outlive that node, use etcd or `muster serve`")));
    connection_.callbacks().Post([owner = owner_] {
      if (const auto connection = owner.lock()) connection->Close();
    });
  }

  core::Connection& connection_;
  std::weak_ptr<core::Connection> owner_;
  std::string master_;
  Duration timeout_;
  bool hosted_ = false;
  absl::Status status_;
  core::Pending silence_;
};

absl::StatusOr<NodeLink> NodeLink::Create(const core::HostPort& master,
                                          const std::string& directory,
                                          const NodeOptions& options) {
  const std::string fields =
      options.job.empty() ? ""
                          : absl::StrCat(kJobField, ": ", JobTag(options.job), "\r\n", kSizeField,
                                         ": ", options.min_nodes, ":", options.max_nodes, "\r\n");
  MasterLink* link = nullptr;
  absl::StatusOr<Store> store =
      MakeHttpStore(master, directory, options.token, options.retry, fields, &link);
  if (!store.ok()) return store.status();
  const auto& connection = core::Access::ConnectionOf(*store);
  const auto monitor =
      std::make_shared<HostMonitor>(connection, master.ToString(), options.host_timeout);
  connection->loop().Run([&] {
    link->Observe(
        [monitor, on = options.host_timeout != kForever](const auto& exchange, bool finished) {
          if (on) monitor->Observe(exchange, finished);
        });
  });
  return NodeLink(*store, *link, *monitor, !options.job.empty());
}

template <class Call>
absl::StatusOr<typename Call::Answer> NodeLink::Ask(const Call& call,
                                                    const CallOptions& options) const {
  using Answer = typename Call::Answer;
  const auto send = [this, call](const core::Attempt& attempt, bool /*maybe_applied*/,
                                 core::Reply<Answer> reply) {
    return link_->Ask(call, {.timeout = attempt.timeout}, std::move(reply));
  };
  return core::Await<Answer>(*core::Access::ConnectionOf(store_), [&](Done<Answer> done) {
    return core::Repeat<Answer>(core::Access::ClientOf(store_), options,
                                "the call " + core::Quote(Call::kRoute), send, std::move(done));
  });
}

absl::StatusOr<bool> NodeLink::BeginGeneration(std::int64_t generation,
                                               const CallOptions& call) const {
  if (!has_job_) return false;
  const absl::StatusOr<GenerationAnswer> answer = Ask(GenerationCall{generation}, call);
  if (!answer.ok()) return answer.status();
  return answer->serves_workers;
}

void NodeLink::Finish() const {
  constexpr Duration kPatience{2'000};
  if (has_job_)
    Ask(FinishCall{}, {.timeout = kPatience, .retry = RetryPolicy::Fixed(2, {})}).IgnoreError();
}

absl::Status NodeLink::host_status() const {
  core::Connection& connection = *core::Access::ConnectionOf(store_);
  if (connection.forked()) return core::ForkedError();
  absl::Status status;
  connection.loop().Run([&] { status = monitor_->status(); });
  return status;
}

}  // namespace muster::embedded
