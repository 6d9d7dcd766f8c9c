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

  const std::string& method() const { return head.first; }
  const std::string& target() const { return head.second; }
};

// Calling it may cancel the request's Pending.
using Respond = absl::AnyInvocable<void(Response) &&>;

class Router {
 public:
  // Responds, at once or later. The Pending is cancelled if the client goes away.
  using Handler = std::function<core::Pending(const Request&, Respond)>;

  // The first route that matches wins. A `path` that ends in '*' is a prefix. "GET" also matches
  // HEAD, and an empty `method` matches all.
  void Add(std::string method, std::string path, std::function<Response(const Request&)> answer);
  void AddWaiting(std::string method, std::string path, Handler handler);

  // As a Handler. With no route, it responds with 404 or 405.
  core::Pending Handle(const Request& request, Respond respond) const;

 private:
  struct Route {
    std::string method, path;
    Handler handler;
  };
  std::vector<Route> routes_;
};

}  // namespace muster::http
