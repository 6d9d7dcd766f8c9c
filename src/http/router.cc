#include "http/router.h"

#include <new>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"

namespace muster::http {

Response Busy() {
  return Refusal(kUnavailable, "the server has too many bytes in flight: try again",
                 "Retry-After: 1");
}

void Router::Add(std::string method, std::string path,
                 std::function<Response(const Request&)> answer, Load load) {
  auto handler = [answer = std::move(answer), load](const Request& request, Respond respond) {
    Response response;
    try {
      response = answer(request);
    } catch (const std::bad_alloc&) {
      if (load != Load::kRead) throw;  // Half a write must not be served.
      response = Refusal(kInsufficientStorage, "the server has no memory for so large a reply");
    }
    std::move(respond)(std::move(response));
    return core::Pending();
  };
  routes_.push_back({std::move(method), std::move(path), std::move(handler), load});
}

void Router::AddWaiting(std::string method, std::string path, Handler handler) {
  routes_.push_back({std::move(method), std::move(path), std::move(handler), Load::kRead});
}

bool Router::Route::Covers(const std::string& target) const {
  if (!path.ends_with('*')) return target == path;
  return target.starts_with(std::string_view(path.data(), path.size() - 1));
}

const Router::Route* Router::Find(const Request& request) const {
  const std::string method = request.method() == "HEAD" ? "GET" : request.method();
  for (const Route& route : routes_) {
    if (route.Covers(request.target()) && (route.method.empty() || route.method == method)) {
      return &route;
    }
  }
  return nullptr;
}

Load Router::LoadOf(const Request& request) const {
  const Route* route = Find(request);
  return route == nullptr ? Load::kUrgent : route->load;
}

core::Pending Router::Handle(const Request& request, Respond respond) const {
  if (const Route* route = Find(request)) return route->handler(request, std::move(respond));
  std::set<std::string> allowed;
  for (const Route& route : routes_) {
    if (route.Covers(request.target())) allowed.insert(route.method);
  }
  const std::string list = absl::StrJoin(allowed, ", ");
  std::move(respond)(list.empty() ? Refusal(kNotFound, "there is no such route")
                                  : Refusal(kMethodNotAllowed, "use " + list, "Allow: " + list));
  return {};
}

}  // namespace muster::http
