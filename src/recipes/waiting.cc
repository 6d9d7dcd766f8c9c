#include "recipes/waiting.h"

#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/log.h"
#include "base/status.h"
#include "store/await.h"

namespace muster::recipes {
namespace {

constexpr Duration kFirstReport{2'000};
constexpr Duration kNextReport{60'000};

class Wait {
 public:
  Wait(core::Connection& connection, const CallOptions& call,
       absl::AnyInvocable<std::string() const> awaited, StatusDone interrupted)
      : connection_(connection), awaited_(std::move(awaited)) {
    interrupt_ = core::OnInterrupt(
        connection, call, [this, done = std::move(interrupted)](const absl::Status& why) mutable {
          std::move(done)(Explain(why));
        });
    ReportAfter(kFirstReport);
  }

 private:
  void ReportAfter(Duration pause) {
    report_ = connection_.loop().After(pause, [this] {
      core::Log(LogLevel::kInfo, "waiting for " + awaited_());
      ReportAfter(kNextReport);
    });
  }

  absl::Status Explain(const absl::Status& why) const {
    const std::string message = absl::StrCat(why.message(), " while waiting for ", awaited_());
    if (!absl::IsDeadlineExceeded(why) || !IsDown(connection_)) {
      return core::WithMessage(why, message);
    }
    const std::string detail = connection_.state().detail;
    return core::MarkUnreachable(absl::DeadlineExceededError(
        absl::StrCat(message, "; the store is not answering", detail.empty() ? "" : ": ", detail)));
  }

  core::Connection& connection_;
  absl::AnyInvocable<std::string() const> awaited_;
  core::Pending interrupt_;
  core::Pending report_;
};

}  // namespace

core::Pending LimitWait(core::Connection& connection, const CallOptions& call,
                        absl::AnyInvocable<std::string() const> awaited, StatusDone interrupted) {
  return core::Pending([wait = std::make_unique<Wait>(connection, call, std::move(awaited),
                                                      std::move(interrupted))] {});
}

CallOptions AsRequest(const core::Client& client, CallOptions call) {
  const RetryPolicy policy = call.retry.value_or(client.policy());
  call.timeout = call.timeout.value_or(policy.total_timeout);
  return call;
}

bool IsDown(const core::Connection& connection) {
  using Phase = ConnectionState::Phase;
  const Phase phase = connection.state().phase;
  return phase != Phase::kConnected && phase != Phase::kIdle;
}

}  // namespace muster::recipes
