// A stream that many users share: opened on demand, and ended for all of them at once.
#pragma once

#include <deque>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "etcd/rpc_client.h"
#include "store/backend.h"

namespace muster::etcd {

class SharedStream {
 public:
  struct Handlers {
    absl::AnyInvocable<void(Message&)> on_message;
    // What was sent is void. The next Send opens a new stream.
    absl::AnyInvocable<void(const core::Failure&)> on_end;
  };

  SharedStream(RpcClient& rpc, StreamMethod method, Handlers handlers)
      : rpc_(rpc), method_(method), handlers_(std::move(handlers)) {}

  // Sends a request that has one answer. Report each answer with Answered. If the next one is too
  // late, the stream ends.
  void Ask(std::shared_ptr<const Message> request, const core::Attempt& attempt);
  void Answered(const wire::ResponseHeader& header);
  // Sends a request that needs no answer, if the stream is open.
  void Tell(const Message& request);
  void Heard(const wire::ResponseHeader& header);

  // Ends the stream, and tells on_end.
  void End(const core::Failure& why);
  // Ends it silently.
  void Close();

  bool closed() const { return !link_; }
  const Route& route() const { return route_; }

 private:
  struct Question {
    std::shared_ptr<const Message> request;
    Duration timeout;
  };

  void Open(Route route);
  void Send(Question& question);
  void TimeOldest();

  RpcClient& rpc_;
  StreamMethod method_;
  Handlers handlers_;
  Route route_;
  std::deque<Question> unanswered_;
  std::unique_ptr<Stream> stream_;
  core::Pending oldest_;
  core::Pending link_;  // The search for a route, and then the router's eye on the stream.
};

}  // namespace muster::etcd
