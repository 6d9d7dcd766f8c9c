// Carries messages between an Engine and its clients, and delays or loses them as a test asks.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/listeners.h"
#include "io/loop.h"
#include "memory/engine.h"
#include "muster/testing/simulated_store.h"

namespace muster::memory {

// What is to become of one request.
struct Fate {
  std::optional<Fault> fault{};
  bool silent = false;
  Duration late_by{};

  bool sent() const { return fault != Fault::kRefuse; }
};

// The trouble on one client's way to the store, or on everybody's.
struct Route {
  enum class Flow { kOpen, kStalled, kPartitioned };

  Flow flow = Flow::kOpen;
  FaultRates faults{};
  std::deque<std::pair<Fault, InjectOptions>> injected{};
  SimulatedTraffic traffic{};
};
using RoutePtr = std::shared_ptr<Route>;

// It lives on one loop. Each `route` is a client's own, to which the common one is added.
class Network {
 public:
  Network(core::Loop& loop, const MemoryStoreOptions& options)
      : loop_(loop), engine_(loop, options) {}

  core::Loop& loop() const { return loop_; }
  Engine& engine() { return engine_; }
  const RoutePtr& common() const { return common_; }

  Route::Flow FlowOf(const Route& route) const;
  Fate DrawFate(Route& route, RequestKind kind);
  Duration DrawDelay(const Route& route);
  // Counts a batch of events, and says whether it gets through.
  bool DrawEvents(Route& route, std::int64_t events);

  // Runs `arrive` at `when`, or after that once the route is not stalled. A message cannot be
  // called back, and outlives its sender.
  void Carry(const RoutePtr& route, core::TimePoint when, core::Task arrive);

  void SetFlow(Route& route, Route::Flow flow);
  void Reset();
  // Tells of each of those two. After a reset every connection is broken.
  core::Pending OnChange(absl::AnyInvocable<void(bool reset)> handler) {
    return listeners_.Add(std::move(handler));
  }

 private:
  bool Chance(double probability) {
    return probability > 0 && loop_.RandomFraction() < probability;
  }
  Duration UpTo(Duration most);
  Fate RandomFate(const FaultRates& faults);
  void Arrive(RoutePtr route, core::Task arrive);

  core::Loop& loop_;
  Engine engine_;
  RoutePtr common_ = std::make_shared<Route>();
  core::Listeners<bool> listeners_;
  std::map<std::uint64_t, core::Pending> under_way_;
  std::uint64_t carried_ = 0;
  std::vector<std::pair<RoutePtr, core::Task>> held_;
};

}  // namespace muster::memory
