#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "base/task.h"

namespace muster::core {

// Handlers that are told something, in the order they were added. For use on one loop. A handler
// may add or cancel handlers, or destroy the list; a Pending may outlive the list.
template <class... Args>
class Listeners {
 public:
  using Handler = absl::AnyInvocable<void(Args...)>;

  Listeners() = default;
  Listeners(const Listeners&) = delete;
  Listeners& operator=(const Listeners&) = delete;

  Pending Add(Handler handler) {
    handlers_->emplace(added_, std::make_shared<Handler>(std::move(handler)));
    return Pending([handlers = handlers_, id = added_++] { handlers->erase(id); });
  }

  bool empty() const { return handlers_->empty(); }

  // Handlers added meanwhile are not told.
  void Notify(Args... args) { Tell(/*keep=*/true, args...); }
  // Also forgets each handler that it tells.
  void NotifyOnce(Args... args) { Tell(/*keep=*/false, args...); }

 private:
  using Map = std::map<std::uint64_t, std::shared_ptr<Handler>>;

  void Tell(bool keep, Args... args) {
    const std::shared_ptr<Map> handlers = handlers_;
    const std::uint64_t end = added_;
    for (auto next = handlers->begin(); next != handlers->end() && next->first < end;) {
      const auto [id, handler] = *next;
      if (!keep) handlers->erase(next);
      (*handler)(args...);
      next = handlers->upper_bound(id);
    }
  }

  std::shared_ptr<Map> handlers_ = std::make_shared<Map>();
  std::uint64_t added_ = 0;
};

}  // namespace muster::core
