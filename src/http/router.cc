#include "http/router.h"

#include <set>
#include <utility>

#include "absl/strings/str_join.h"

namespace muster::http {

void Router::Add(std::string method, std::string path,
                 std::function<Response(const Request&)> answer) {
  AddWaiting(std::move(method), std::move(path),
             [answer = std::move(answer)](const Request& request, Respond respond) {
               std::move(respond)(answer(request));
               return core::Pending();
             });
}

void Router::AddWaiting(std::string method, std::string path, Handler handler) {
  routes_.push_back({std::move(method), std::move(path), std::move(handler)});
}

core::Pending Router::Handle(const Request& request, Respond respond) const {
  const std::string asked = request.method() == "HEAD" ? "GET" : request.method();
  std::set<std::string> allowed;
  for (const auto& [method, path, handler] : routes_) {
    const std::string_view stem(path.data(), path.size() - 1);
    if (path.ends_with('*') ? !request.target().starts_with(stem) : request.target() != path)
      continue;
    if (method.empty() || method == asked) return handler(request, std::move(respond));
    allowed.insert(method);
  }
  const std::string list = absl::StrJoin(allowed, ", ");
  std::move(respond)(list.empty() ? Refusal(kNotFound, "there is no such route")
                                  : Refusal(kMethodNotAllowed, "use " + list, "Allow: " + list));
  return {};
}

}  // namespace muster::http
