// Logs through a header-only spdlog of its own, and makes muster log too.

// With these, spdlog's code differs from the system's under the same names, as another release's
// does. Were muster to run this copy, its lines would have other words for the levels.
#define SPDLOG_NO_ATOMIC_LEVELS
#define SPDLOG_LEVEL_NAMES \
  { "own", "own", "own", "own", "own", "own", "own" }

#include <muster/log.h>
#include <muster/testing/simulated_store.h>
#include <spdlog/spdlog.h>

int main() {
  spdlog::info("program says {}", 42);
  const muster::SimulatedStore simulated({.manual_clock = false});
  const muster::Store store = simulated.Connect();
  simulated.network().Partition();
  const auto put = store.Put("k", "v", {.call = {.timeout = std::chrono::milliseconds(500)}});
  muster::FlushLog();
  return put.ok() ? 1 : 0;
}
