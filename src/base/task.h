// Work for later, and when it is due.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "muster/call.h"

namespace muster::core {

using Task = absl::AnyInvocable<void() &&>;
using TimePoint = std::chrono::steady_clock::time_point;

inline Duration Elapsed(TimePoint from, TimePoint to) {
  return std::chrono::duration_cast<Duration>(to - from);
}

// `from + wait`, saturating at TimePoint::max().
inline TimePoint Later(TimePoint from, Duration wait) {
  if (wait >= Elapsed(from, TimePoint::max())) return TimePoint::max();
  return from + std::max(wait, Duration::zero());
}

// Something under way on a loop: a timer, a request, a watch. Destroying or replacing it cancels
// that, silently, so an owner may capture `this` in the callback. Doing so after the callback, or
// from inside it, is fine. Callbacks never run before the function that starts them returns.
class [[nodiscard]] Pending {
 public:
  Pending() = default;
  explicit Pending(Task cancel) : cancel_(std::move(cancel)) {}
  Pending(Pending&& other) noexcept : cancel_(std::exchange(other.cancel_, nullptr)) {}
  Pending& operator=(Pending&& other) noexcept {
    Task old = std::exchange(cancel_, std::exchange(other.cancel_, nullptr));
    if (old) std::move(old)();
    return *this;
  }
  ~Pending() { Cancel(); }

  void Cancel() {
    if (Task cancel = std::exchange(cancel_, nullptr)) std::move(cancel)();
  }

  // Whether this was started and not yet cancelled. Completion does not clear it.
  explicit operator bool() const { return static_cast<bool>(cancel_); }

 private:
  Task cancel_;
};

}  // namespace muster::core
