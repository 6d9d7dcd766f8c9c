// Accepts connections and reads requests from them. No client can hold up another.
#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/any_invocable.h"
#include "base/log.h"
#include "http/message.h"
#include "http/reactor.h"
#include "http/socket.h"
#include "io/loop.h"

namespace muster::http {

struct Request {
  Head head{};
  std::string body{};
  std::weak_ptr<const void> connection{};  // It expires when the connection closes.

  const std::string& method() const { return head.first; }
  const std::string& target() const { return head.second; }
};

// Calling it may cancel the request's Pending.
using Respond = absl::AnyInvocable<void(Response) &&>;

class Routes {
 public:
  virtual ~Routes() = default;
  // May refuse a request before its body is read.
  virtual std::optional<Response> Screen(const Request& request) = 0;
  // Responds, at once or later. The Pending is cancelled if the client goes away.
  virtual core::Pending Handle(Request request, Respond respond) = 0;
};

// It lives on the reactor's loop.
class Listener {
 public:
  Listener(Reactor& reactor, Socket socket, Routes& routes, Duration timeout);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

 private:
  class Caller;

  void Listen();
  void Accept();
  void MakeRoom();

  Reactor& reactor_;
  Socket socket_;
  Routes& routes_;
  Duration timeout_;
  std::size_t max_callers_;
  std::list<std::shared_ptr<Caller>> callers_;  // The longest unserved comes first.
  core::LogThrottle full_log_;
  core::Pending accepting_;
};

}  // namespace muster::http
