// Accepts connections and reads requests from them. No client can hold up another.
#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <optional>

#include "base/fd.h"
#include "base/log.h"
#include "http/budget.h"
#include "http/reactor.h"
#include "http/router.h"

namespace muster::http {

// A protocol that shares the port with HTTP.
class OtherProtocol {
 public:
  virtual ~OtherProtocol() = default;
  // `start` is what a connection has sent, or empty if it has been silent for the whole timeout.
  virtual bool Claims(std::string_view start) const = 0;
  virtual void Adopt(core::Fd socket, std::string start) = 0;
  virtual std::size_t connections() const = 0;
};

// How many connections a server may have. It leaves the rest of the process some descriptors.
std::size_t MaxConnections();

struct ListenerOptions {
  // How long a connection may stay idle, take to send a request, or leave a reply unread.
  Duration timeout{30'000};
  // If set, it may refuse a request before the body is read.
  std::function<std::optional<Response>(const Request&)> screen{};
  // Half is for large requests and half for replies, so that neither can hold up the other.
  std::size_t max_bytes_in_flight = std::size_t{128} << 20;
  std::string fields{};  // For every response, as in Response.
  OtherProtocol* other = nullptr;
};

// It lives on the reactor's loop.
class Listener {
 public:
  Listener(Reactor& reactor, core::Fd socket, const Router& router, ListenerOptions options);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  // Answers the requests that are waiting, and all later ones that pass the screen, with this.
  void RefuseAll(const Response& refusal);

 private:
  class Connection;

  void Listen();
  bool Full() const;
  void Accept();
  void MakeRoom();

  Reactor& reactor_;
  core::Fd socket_;
  const Router& router_;
  ListenerOptions options_;
  std::size_t max_connections_;
  Budget uploads_, replies_;
  std::optional<Response> last_word_;
  std::list<std::shared_ptr<Connection>> connections_;  // The longest unserved comes first.
  core::LogThrottle full_log_;
  core::Pending accepting_;
};

}  // namespace muster::http
