// One call of EtcdAdmin: a few requests in a row on the caller's thread, under one deadline.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "etcd/backend.h"
#include "etcd/link.h"
#include "muster_admin.pb.h"
#include "store/requests.h"
#include "store/retry.h"

namespace muster::etcd {

// Runs `next` once the member in use has applied all that the cluster had decided by now.
core::Pending AfterCatchingUp(RpcClient& rpc, const core::Attempt& attempt,
                              absl::AnyInvocable<core::Pending(std::optional<core::Failure>)> next);

// `method` is such as "/etcdserverpb.Auth/UserAdd".
template <class Response, class Request>
Rpc AdminRpc(const char* method, Request request) {
  return {.method = NamedMethod{method, &Response::default_instance()},
          .request = std::make_shared<Request>(std::move(request))};
}

class AdminCall {
 public:
  template <class T>
  using Try = absl::AnyInvocable<core::Pending(RpcClient&, const core::Attempt&, core::Reply<T>)>;
  // Whether the cluster is as the change would leave it.
  using Look = absl::FunctionRef<absl::StatusOr<bool>()>;

  // `name` begins its errors.
  AdminCall(const Store& store, std::string name, const CallOptions& options);

  // The caller's options, with the time that is left.
  CallOptions Left() const;
  absl::Status Refuse(const absl::Status& why) const { return core::WithContext(why, name_); }
  absl::StatusOr<Dialling> CurrentDialling() const;
  // With TLS as for the client's own endpoints, unless `text` has a scheme.
  absl::StatusOr<Endpoint> ParseEndpoint(std::string_view text) const;

  template <class T>
  absl::StatusOr<T> Repeat(Try<T> attempt, core::Effect effect = core::Effect::kNone) const {
    return core::Block<T>(store_, [&](const core::Client& client, Done<T> done) {
      return core::Repeat<T>(
          client, Left(), name_,
          [&attempt, &rpc = BackendOf(client.connection()).rpc()](const core::Attempt& limits, bool,
                                                                  core::Reply<T> reply) {
            return attempt(rpc, limits, std::move(reply));
          },
          std::move(done), absl::OkStatus(), effect);
    });
  }

  // The same on a member that is not behind.
  template <class T>
  absl::StatusOr<T> RepeatCaughtUp(Try<T> attempt) const {
    return Repeat<T>([&](RpcClient& rpc, const core::Attempt& limits, core::Reply<T> reply) {
      return AfterCatchingUp(
          rpc, limits,
          [&, limits, reply = std::move(reply)](std::optional<core::Failure> failure) mutable {
            if (!failure) return attempt(rpc, limits, std::move(reply));
            return rpc.router().loop().Soon(
                [reply = std::move(reply), failure = *std::move(failure)]() mutable {
                  std::move(reply)(std::move(failure));
                });
          });
    });
  }

  // For a request that etcd puts through its log, which makes it linearizable.
  template <class Response, class Request>
  absl::StatusOr<Response> Read(const char* method, Request request) const {
    const Rpc read = AdminRpc<Response>(method, std::move(request));
    return Repeat<Response>(
        [&](RpcClient& rpc, const core::Attempt& limits, core::Reply<Response> reply) {
          return Send(rpc, std::nullopt, read, limits, std::move(reply));
        });
  }

  // For a request to one member, which does no harm twice and may take long.
  template <class Response, class Request>
  absl::StatusOr<Response> AskMember(std::string_view endpoint, const char* method, Request request,
                                     core::Effect effect) const {
    const absl::StatusOr<Endpoint> member = ParseEndpoint(endpoint);
    if (!member.ok()) return member.status();
    Rpc slow = AdminRpc<Response>(method, std::move(request));
    slow.patient = true;
    slow.require_leader = false;
    return Repeat<Response>(
        [&](RpcClient& rpc, const core::Attempt& /*short*/, core::Reply<Response> reply) {
          return Send(rpc, *member, slow, {.timeout = kForever}, std::move(reply));
        },
        effect);
  }

  // Never sends it again after an attempt that may have applied. That one could still land, after
  // a later change, and undo it.
  template <class Response = wire::EmptyResponse, class Request>
  absl::StatusOr<Response> WriteOnce(const char* method, Request request,
                                     const std::optional<Endpoint>& member = std::nullopt) const {
    Rpc write = AdminRpc<Response>(method, std::move(request));
    write.patient = true;
    return Repeat<Response>(
        [&](RpcClient& rpc, const core::Attempt& limits, core::Reply<Response> reply) {
          return Send<Response>(
              rpc, member, write, limits,
              [reply = std::move(reply)](core::Outcome<Response> outcome) mutable {
                auto* failure = std::get_if<core::Failure>(&outcome);
                if (failure && failure->maybe_applied)
                  failure->retry = core::Failure::Retry::kNever;
                std::move(reply)(std::move(outcome));
              });
        },
        core::Effect::kWrite);
  }

  // Answers `if_done_before` if `is_done` holds already. Otherwise it writes, and if that outcome
  // is unknown, lets `is_done` tell.
  absl::Status Change(Look is_done, const absl::Status& if_done_before,
                      absl::FunctionRef<absl::Status()> write) const;

 private:
  // To the member in use, unless one is given.
  template <class Response>
  static core::Pending Send(RpcClient& client, const std::optional<Endpoint>& member, Rpc rpc,
                            const core::Attempt& limits, core::Reply<Response> reply) {
    rpc.attempt = limits;
    if (!member) return client.Call<Response>(std::move(rpc), std::move(reply));
    struct Linked {
      Linked(RpcClient& like, const Endpoint& endpoint) : link(like, endpoint) {}
      Link link;
      core::Pending step;
    };
    auto linked = std::make_unique<Linked>(client, *member);
    linked->step = linked->link.rpc.template Call<Response>(
        std::move(rpc),
        [&self = *linked, reply = std::move(reply)](core::Outcome<Response> outcome) mutable {
          self.step = self.link.router.loop().Soon(
              [reply = std::move(reply), outcome = std::move(outcome)]() mutable {
                std::move(reply)(std::move(outcome));
              });
        });
    return core::Pending([linked = std::move(linked)] {});
  }

  const Store& store_;
  const std::string name_;
  const CallOptions options_;
  const core::TimePoint started_ = std::chrono::steady_clock::now();
};

}  // namespace muster::etcd
