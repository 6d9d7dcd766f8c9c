#pragma once

#include <chrono>
#include <functional>

namespace muster::test {

// How long a test waits for something that should happen. Generous, as the machine may be busy.
inline constexpr std::chrono::milliseconds kPatience{30'000};

// Polls until `condition` holds. False if it still does not after `timeout`.
[[nodiscard]] bool Eventually(const std::function<bool()>& condition,
                              std::chrono::milliseconds timeout = kPatience);

}  // namespace muster::test
