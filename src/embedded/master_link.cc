#include "embedded/master_link.h"

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/log.h"
#include "base/status.h"
#include "base/worker.h"
#include "embedded/token.h"

namespace muster::embedded {
namespace {

using core::Failure;
using Phase = ConnectionState::Phase;

int CodeOf(const http::Head& head) {
  int code = 0;
  return absl::SimpleAtoi(head.second, &code) ? code : 0;
}

}  // namespace

MasterLink::MasterLink(http::Reactor& reactor, const core::HostPort& master,
                       const std::string& token, const std::string& fields)
    : loop_(reactor.loop()),
      endpoint_(master.ToString()),
      fields_(absl::StrCat("Host: ", endpoint_, "\r\n", fields)),
      token_(token),
      home_(token.empty() ? std::optional(HomeVariable()) : std::nullopt),
      id_(loop_.Random() | 1),
      channel_(reactor, master) {}

core::Pending MasterLink::Post(std::string_view route, std::string body, const SendOptions& options,
                               core::Reply<std::string_view> reply) {
  if (phase_ == Phase::kIdle) Enter(Phase::kConnecting);
  auto exchange = std::make_shared<http::Channel::Exchange>();
  exchange->lane = options.lane;
  exchange->request =
      absl::StrCat("POST ", std::string(kRoutePrefix).append(route), " HTTP/1.1\r\n", fields_,
                   token_.empty() ? "" : "Authorization: Bearer " + token_ + "\r\n",
                   "Content-Length: ", body.size(), "\r\n\r\n", body);
  if (options.progress != nullptr) *options.progress = exchange;
  if (observer_) observer_(*exchange, /*finished=*/false);
  auto step = std::make_unique<core::Pending>();
  *step = channel_.Send(
      std::move(exchange), options.timeout,
      [this, &step = *step, route, body = std::move(body), options, sent = token_,
       reply = std::move(reply)](http::Channel::Exchange& done) mutable {
        if (observer_) observer_(done, /*finished=*/true);
        const bool stranger = absl::IsInvalidArgument(done.error) ||
                              (done.error.ok() && done.head.Field("server") != "muster");
        if (stranger) {
          step = Identify(done, options.timeout, std::move(reply));
          return;
        }
        core::Outcome<std::string_view> outcome = Interpret(done, options.epoch);
        const auto* failure = std::get_if<Failure>(&outcome);
        if (!home_ || failure == nullptr || !absl::IsUnauthenticated(failure->status)) {
          return std::move(reply)(std::move(outcome));
        }
        done.sent = false;  // It was refused unread, so a write is not in doubt meanwhile.
        step = ReadHomeToken([this, &step, route, body = std::move(body), options, sent,
                              refusal = *failure,
                              reply = std::move(reply)](const absl::Status& read) mutable {
          if (!read.ok()) refusal.status = read;
          if (token_ == sent) return std::move(reply)(std::move(refusal));
          step = Post(route, std::move(body), options, std::move(reply));
        });
      });
  return core::Pending([step = std::move(step)] {});
}

core::Outcome<std::string_view> MasterLink::Interpret(const http::Channel::Exchange& exchange,
                                                      core::Epoch asked) {
  using Retry = Failure::Retry;
  const auto failure = [this](absl::Status status, Failure::Retry retry, bool applied = false) {
    return Failure{.status = std::move(status),
                   .retry = retry,
                   .maybe_applied = applied,
                   .endpoint = endpoint_};
  };
  const std::string error = core::MessageOf(exchange.error);
  if (absl::IsOutOfRange(exchange.error)) {
    return failure(
        absl::FailedPreconditionError("the answer of the master at " + endpoint_ + " " + error),
        Retry::kNever, true);
  }
  if (!exchange.error.ok()) {
    Enter(Phase::kDisconnected, "cannot reach the master at " + endpoint_ + ": " + error);
    return failure(absl::UnavailableError(detail_), Retry::kAfterPause, exchange.sent);
  }
  const int code = CodeOf(exchange.head);
  if (code == http::kUnavailable && exchange.head.Field(kRetryField).empty()) {
    Enter(Phase::kDisconnected, "the master at " + endpoint_ + " " + ReasonOf(exchange.body));
    return failure(absl::UnavailableError(detail_), Retry::kAfterPause);
  }
  last_answer_ = loop_.Now();
  Enter(Phase::kConnected);
  if (code != http::kOk) {
    if (code == http::kPreconditionFailed && asked == known_.epoch) Forget();
    const absl::Status refusal = FromRefusal(code, exchange.body);
    return failure(refusal, absl::IsUnavailable(refusal) ? Retry::kAfterPause : Retry::kNever);
  }
  std::string_view body = exchange.body;
  AnswerHeader header;
  if (!Decode(body, header)) return Garbled();
  if (header.epoch != known_.epoch) Forget();
  known_ = {header.epoch, std::max(header.receipts, known_.receipts)};
  return body;
}

// Not before a master asks: until then the file may not be there, and is nobody's business. All the
// requests that were refused share one reading.
core::Pending MasterLink::ReadHomeToken(core::Listeners<const absl::Status&>::Handler done) {
  if (!reading_token_) {
    reading_token_ = core::RunAside<std::string>(
        "muster-token", [home = *home_] { return HomeToken(home); },
        [this, alive = std::weak_ptr(alive_)](absl::StatusOr<std::string> token) {
          loop_.Post([this, alive, token = std::move(token)] {
            if (alive.expired()) return;
            reading_token_.Cancel();
            if (token.ok()) token_ = *token;
            awaiting_token_.NotifyOnce(token.status());
          });
        });
  }
  return awaiting_token_.Add(std::move(done));
}

void MasterLink::Forget() {
  if (std::exchange(known_, {}).epoch == 0) return;
  core::Log(LogLevel::kWarning,
            "the master at " + endpoint_ + " was restarted: its keys and leases are gone");
}

// Something else answered. It is asked what it is, since the usual mistake is a scheme.
core::Pending MasterLink::Identify(const http::Channel::Exchange& stranger, Duration timeout,
                                   core::Reply<std::string_view> reply) {
  const int code = CodeOf(stranger.head);
  auto probe = std::make_shared<http::Channel::Exchange>();
  probe->request = "GET /version HTTP/1.1\r\nHost: " + endpoint_ + "\r\nConnection: close\r\n\r\n";
  return channel_.Send(
      std::move(probe), timeout,
      [this, code, reply = std::move(reply)](const http::Channel::Exchange& version) mutable {
        std::string why = absl::StrCat(endpoint_, " is not a muster master: ");
        if (absl::StrContains(version.body, "\"etcdserver\"")) {
          absl::StrAppend(&why, "it is etcd, so write etcd://", endpoint_);
        } else {
          absl::StrAppend(&why, code == 0 ? "its answer is not HTTP" : "it answered HTTP ",
                          code == 0 ? "" : std::to_string(code),
                          ". If it is etcd with TLS, write etcd://", endpoint_);
        }
        Enter(Phase::kDisconnected, why);
        // A gateway may have passed the request on, and may recover. A master that was there
        // before may come back.
        const bool passing = code >= 502 && code <= 504;
        const bool retry = passing || last_answer_;
        std::move(reply)(
            Failure{.status = retry ? absl::UnavailableError(why) : absl::InvalidArgumentError(why),
                    .retry = retry ? Failure::Retry::kAfterPause : Failure::Retry::kNever,
                    .maybe_applied = passing,
                    .endpoint = endpoint_});
      });
}

Failure MasterLink::Garbled() const {
  return {.status = absl::InternalError("cannot read the answer of the master at " + endpoint_),
          .maybe_applied = true,
          .endpoint = endpoint_};
}

void MasterLink::Enter(Phase phase, std::string detail) {
  detail_ = std::move(detail);
  if (std::exchange(phase_, phase) != phase && state_changed_) state_changed_();
}

ConnectionState MasterLink::state() const {
  ConnectionState state{.phase = phase_, .endpoint = endpoint_, .detail = detail_};
  if (last_answer_) state.silence = core::Elapsed(*last_answer_, loop_.Now());
  return state;
}

}  // namespace muster::embedded
