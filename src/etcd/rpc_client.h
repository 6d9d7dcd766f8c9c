// Single attempts at etcd's requests, on the member in use and under a shared login.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "base/listeners.h"
#include "etcd/channel.h"
#include "etcd/router.h"
#include "store/backend.h"

namespace muster::etcd {

struct Credentials {
  std::string user{};  // Empty: no login.
  std::string password{};
};

struct Rpc {
  AnyMethod method{};
  std::shared_ptr<const Message> request{};
  core::Attempt attempt{};
  bool patient = false;  // It cannot be repeated, so it is not dropped early.
  bool anonymous = false;
  bool require_leader = true;  // False: a member without one will do, and proves nothing by it.
  bool* sent = nullptr;        // If given, set once the request may have left the process.
};

// Where a request goes, and with which token. Use it at once.
struct Route {
  Member* member = nullptr;
  std::string token{};
};

class RpcClient {
 public:
  RpcClient(Router& router, Credentials credentials)
      : router_(router), credentials_(std::move(credentials)) {}

  Router& router() const { return router_; }
  const Credentials& credentials() const { return credentials_; }

  // `Response` is the method's.
  template <class Response>
  core::Pending Call(Rpc rpc, core::Reply<Response> reply) {
    return CallInPlace<Response>(
        std::move(rpc), [reply = std::move(reply)](core::Outcome<Message*> outcome) mutable {
          if (auto* failure = std::get_if<core::Failure>(&outcome)) {
            return std::move(reply)(std::move(*failure));
          }
          std::move(reply)(std::move(*static_cast<Response*>(*std::get_if<Message*>(&outcome))));
        });
  }

  // The same without moving the response, which lasts until `reply` returns.
  template <class Response>
  core::Pending CallInPlace(Rpc rpc, core::Reply<Message*> reply) {
    const HeaderOf header_of = [](const Message& message) -> const wire::ResponseHeader& {
      return static_cast<const Response&>(message).header();
    };
    return CallUntyped(std::move(rpc), header_of, std::move(reply));
  }

  // Connects and logs in as needed. A failure means that nothing of the caller's was sent.
  core::Pending FindRoute(const core::Attempt& attempt, bool anonymous, core::Reply<Route> reply);

  // Turns gRPC's error into a Failure, and acts on what it says of the member or the token.
  core::Failure Interpret(const Route& route, const absl::Status& status);

  // Makes the next request log in anew, unless the token has been replaced already.
  void DropToken(const std::string& token);
  bool has_login() const { return !credentials_.user.empty(); }

 private:
  class Request;
  class RouteSearch;
  using HeaderOf = const wire::ResponseHeader& (*)(const Message&);

  core::Pending CallUntyped(Rpc rpc, HeaderOf header_of, core::Reply<Message*> reply);
  std::optional<Route> RouteNow(bool anonymous) const;
  void LogIn(const core::Attempt& attempt);

  Router& router_;
  const Credentials credentials_;
  std::optional<std::string> token_;  // Empty if the cluster has no authentication.
  int timeouts_ = 0;                  // In a row.
  core::Listeners<const std::optional<core::Failure>&> login_waiters_;
  core::Pending login_;
};

// Passes a failure on, and a response through `convert`, which may return a Failure too.
template <class Response, class T, class Convert>
core::Reply<Response> Then(core::Reply<T> reply, Convert convert) {
  return [reply = std::move(reply),
          convert = std::move(convert)](core::Outcome<Response> outcome) mutable {
    if (auto* failure = std::get_if<core::Failure>(&outcome)) {
      return std::move(reply)(std::move(*failure));
    }
    std::move(reply)(convert(*std::get_if<Response>(&outcome)));
  };
}

}  // namespace muster::etcd
