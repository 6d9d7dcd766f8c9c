#include "etcd/rpc_client.h"

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "etcd/classify.h"
#include "muster_wire.pb.h"

namespace muster::etcd {
namespace {

using core::Failure;
using core::Outcome;
using core::Pending;
using core::Reply;

// A reply so large that it keeps probes waiting would be dropped on every member in turn.
constexpr int kMaxDrops = 3;
// A token from before a restore makes a member wait for a log index that may never come.
constexpr int kTimeoutsPerToken = 2;

}  // namespace

class RpcClient::RouteSearch {
 public:
  RouteSearch(RpcClient& client, const core::Attempt& attempt, bool anonymous, Reply<Route> reply)
      : client_(client), attempt_(attempt), anonymous_(anonymous), reply_(std::move(reply)) {
    step_ = client.router_.loop().Soon([this] { Advance(); });
  }

 private:
  void Advance() {
    if (std::optional<Route> route = client_.RouteNow(anonymous_)) return End(*std::move(route));
    if (client_.router_.Current() == nullptr) {
      step_ = client_.router_.WhenReady(attempt_.timeout, [this](Outcome<Member*> outcome) {
        if (auto* failure = std::get_if<Failure>(&outcome)) return End(std::move(*failure));
        Advance();
      });
      return;
    }
    step_ = client_.login_waiters_.Add([this](const std::optional<Failure>& failure) {
      if (failure) return End(*failure);
      Advance();
    });
    client_.LogIn(attempt_);
  }

  void End(Outcome<Route> outcome) {
    step_.Cancel();
    std::exchange(reply_, nullptr)(std::move(outcome));
  }

  RpcClient& client_;
  core::Attempt attempt_;
  bool anonymous_;
  Reply<Route> reply_;
  Pending step_;
};

class RpcClient::Request {
 public:
  Request(RpcClient& client, Rpc rpc, HeaderOf header_of, Reply<Message*> reply)
      : client_(client), rpc_(std::move(rpc)), header_of_(header_of), reply_(std::move(reply)) {
    if (std::optional<Route> route = client.RouteNow(rpc_.anonymous)) {
      Send(*std::move(route));
      return;
    }
    if (SendWithoutLeader()) return;
    call_ = client.FindRoute(rpc_.attempt, rpc_.anonymous, [this](Outcome<Route> outcome) {
      if (auto* found = std::get_if<Route>(&outcome)) return Send(std::move(*found));
      if (!SendWithoutLeader()) End(std::move(*std::get_if<Failure>(&outcome)));
    });
  }

 private:
  // A login needs a leader, so only an earlier one will do.
  bool SendWithoutLeader() {
    if (rpc_.require_leader || (client_.has_login() && !client_.token_)) return false;
    Member* member = client_.router_.Leaderless();
    if (member != nullptr) Send({member, client_.token_.value_or("")});
    return member != nullptr;
  }

  void Send(Route route) {
    route_ = std::move(route);
    if (rpc_.sent != nullptr) *rpc_.sent = true;
    const bool patient = rpc_.patient || rpc_.attempt.drops >= kMaxDrops;
    tracked_ = client_.router_.Track(
        rpc_.attempt.timeout, patient,
        [this](Failure failure) {
          if (!failure.dropped && ++client_.timeouts_ % kTimeoutsPerToken == 0) {
            client_.DropToken(route_.token);
          }
          End(std::move(failure));
        },
        route_.member);
    call_ = route_.member->channel->Call(
        rpc_.method, *rpc_.request, {route_.token, rpc_.require_leader},
        [this, floor = client_.router_.revision()](const absl::StatusOr<Message*>& response) {
          if (!response.ok()) return End(client_.Interpret(route_, response.status()));
          client_.timeouts_ = 0;
          Note(header_of_(**response), floor);
          End(*response);
        });
  }

  void Note(const wire::ResponseHeader& header, Revision floor) {
    const Method* method = std::get_if<Method>(&rpc_.method);
    if (!rpc_.require_leader || method == nullptr) {
      return client_.router_.Heard(*route_.member, header);
    }
    // Only these are sure to reflect all that came before them.
    const bool linearizable = *method == Method::kRange || *method == Method::kTxn;
    client_.router_.Served(*route_.member, header, linearizable ? floor : 0);
  }

  void End(Outcome<Message*> outcome) {
    tracked_.Cancel();
    call_.Cancel();
    std::exchange(reply_, nullptr)(std::move(outcome));
  }

  RpcClient& client_;
  Rpc rpc_;
  HeaderOf header_of_;
  Reply<Message*> reply_;
  Route route_;
  Pending tracked_;
  Pending call_;
};

Pending RpcClient::CallUntyped(Rpc rpc, HeaderOf header_of, Reply<Message*> reply) {
  return Pending(
      [request = std::make_unique<Request>(*this, std::move(rpc), header_of, std::move(reply))] {});
}

Pending RpcClient::FindRoute(const core::Attempt& attempt, bool anonymous, Reply<Route> reply) {
  return Pending(
      [search = std::make_unique<RouteSearch>(*this, attempt, anonymous, std::move(reply))] {});
}

std::optional<Route> RpcClient::RouteNow(bool anonymous) const {
  Member* member = router_.Current();
  if (member == nullptr) return std::nullopt;
  if (anonymous || !has_login()) return Route{.member = member};
  if (!token_) return std::nullopt;
  return Route{member, *token_};
}

void RpcClient::LogIn(const core::Attempt& attempt) {
  if (login_) return;
  auto request = std::make_shared<wire::AuthenticateRequest>();
  request->set_name(credentials_.user);
  request->set_password(credentials_.password);
  login_ = Call<wire::AuthenticateResponse>(
      {.method = Method::kAuthenticate, .request = request, .attempt = attempt, .anonymous = true},
      [this](Outcome<wire::AuthenticateResponse> outcome) {
        login_.Cancel();
        auto* failure = std::get_if<Failure>(&outcome);
        if (failure != nullptr && Classify(failure->status) != Fault::kLoginOff) {
          failure->maybe_applied = false;
          failure->status =
              core::WithContext(failure->status, "logging in as " + core::Quote(credentials_.user));
          return login_waiters_.NotifyOnce(std::move(*failure));
        }
        const auto* response = std::get_if<wire::AuthenticateResponse>(&outcome);
        token_ = response != nullptr ? response->token() : "";
        login_waiters_.NotifyOnce(std::nullopt);
      });
}

void RpcClient::DropToken(const std::string& token) {
  if (token_ == token) token_.reset();
}

Failure RpcClient::Interpret(const Route& route, const absl::Status& status) {
  Failure failure = ToFailure(status);
  failure.endpoint = route.member->name;
  const Fault fault = Classify(status);
  if (fault != Fault::kUnknown) router_.Heard(*route.member);
  if (fault == Fault::kNoLeader) router_.FoundLeaderless(*route.member, status);
  if (fault != Fault::kStaleToken && fault != Fault::kLoginOff) return failure;
  if (has_login()) {
    DropToken(route.token);
    failure.retry = Failure::Retry::kNow;
  } else {
    failure.status = core::WithContext(failure.status, "etcd wants a login, and no user was given");
  }
  return failure;
}

}  // namespace muster::etcd
