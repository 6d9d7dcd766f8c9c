#include "support/eventually.h"

#include <algorithm>
#include <thread>

namespace muster::test {

bool Eventually(const std::function<bool()>& condition, std::chrono::milliseconds timeout) {
  using std::chrono::milliseconds;
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  for (milliseconds pause{1};; pause = std::min(pause * 2, milliseconds{20})) {
    const bool last_try = std::chrono::steady_clock::now() >= deadline;
    if (condition()) return true;
    if (last_try) return false;
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace muster::test
