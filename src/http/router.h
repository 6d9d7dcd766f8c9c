// Picks a request's handler by its method and target.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/task.h"
#include "http/message.h"

namespace muster::http {

struct Request {
  Head head{};
  std::string body{};
  std::weak_ptr<const void> connection{};  // It expires when the connection closes.
  bool from_loopback = false;

  const std::string& method() const { return head.first; }
  const std::string& target() const { return head.second; }
};

// Calling it may cancel the request's Pending.
using Respond = absl::AnyInvocable<void(Response) &&>;

// How a route fares when the server is short of memory.
enum class Load {
  kWrite,   // It waits for room. Once it has run, its reply is sent.
  kRead,    // It waits too. It changes nothing, so a client can be told to ask again at any time.
  kUrgent,  // Its reply is small, and it never waits.
};

// For a client to ask again.
Response Busy();

class Router {
 public:
  // Responds, at once or later. The Pending is cancelled if the client goes away.
  using Handler = std::function<core::Pending(const Request&, Respond)>;

  // The first route that matches wins. A `path` that ends in '*' is a prefix. "GET" also matches
  // HEAD, and an empty `method` matches all.
  void Add(std::string method, std::string path, std::function<Response(const Request&)> answer,
           Load load = Load::kWrite);
  // For a read that may respond later.
  void AddWaiting(std::string method, std::string path, Handler handler);

  // As a Handler. With no route, it responds with 404 or 405.
  core::Pending Handle(const Request& request, Respond respond) const;
  Load LoadOf(const Request& request) const;

 private:
  struct Route {
    std::string method, path;
    Handler handler;
    Load load;

    bool Covers(const std::string& target) const;
  };

  const Route* Find(const Request& request) const;

  std::vector<Route> routes_;
};

}  // namespace muster::http
