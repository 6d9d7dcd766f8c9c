// Accepts connections and reads requests from them. No client can hold up another.
#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <optional>

#include "base/fd.h"
#include "base/log.h"
#include "http/reactor.h"
#include "http/router.h"

namespace muster::http {

struct ListenerOptions {
  // How long a connection may stay idle, take to send a request, or leave a reply unread.
  Duration timeout{30'000};
  // If set, it may refuse a request before the body is read.
  std::function<std::optional<Response>(const Request&)> screen{};
};

// It lives on the reactor's loop.
class Listener {
 public:
  Listener(Reactor& reactor, core::Fd socket, const Router& router, ListenerOptions options);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

 private:
  class Caller;

  void Listen();
  void Accept();
  void MakeRoom();

  Reactor& reactor_;
  core::Fd socket_;
  const Router& router_;
  ListenerOptions options_;
  std::size_t max_callers_;
  std::list<std::shared_ptr<Caller>> callers_;  // The longest unserved comes first.
  core::LogThrottle full_log_;
  core::Pending accepting_;
};

}  // namespace muster::http
