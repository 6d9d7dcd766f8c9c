#include "muster/testing/simulated_store.h"

#include <chrono>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "memory/memory_backend.h"
#include "memory/network.h"
#include "store/access.h"
#include "store/connection.h"

namespace muster {
namespace memory {

struct Simulation {
  explicit Simulation(const SimulationOptions& options)
      : manual(options.manual_clock),
        loop(manual ? core::Loop::CreateManual(options.seed) : core::Loop::Create()),
        started(loop->Now()) {
    loop->Run([&] { network = std::make_shared<Network>(*loop, options.store); });
  }
  ~Simulation() {
    loop->Run([this] { network.reset(); });
  }

  const bool manual;
  const std::shared_ptr<core::Loop> loop;
  const core::TimePoint started;
  std::shared_ptr<Network> network;

  std::mutex mutex;
  std::vector<std::weak_ptr<core::Connection>> connections;
};

struct RouteHandle {
  void SetFlow(Route::Flow flow) const {
    simulation->loop->Run([&] { simulation->network->SetFlow(*route, flow); });
  }

  std::shared_ptr<Simulation> simulation;
  RoutePtr route;
};

}  // namespace memory

using memory::Route;
using memory::RouteHandle;

SimulatedNetwork::SimulatedNetwork(std::shared_ptr<const RouteHandle> handle)
    : handle_(std::move(handle)) {}

void SimulatedNetwork::Inject(Fault fault, const InjectOptions& options) const {
  if (options.count <= 0) return;
  handle_->simulation->loop->Run([&] { handle_->route->injected.emplace_back(fault, options); });
}

void SimulatedNetwork::SetFaultRates(const FaultRates& faults) const {
  handle_->simulation->loop->Run([&] { handle_->route->faults = faults; });
}

void SimulatedNetwork::Partition() const { handle_->SetFlow(Route::Flow::kPartitioned); }
void SimulatedNetwork::Stall() const { handle_->SetFlow(Route::Flow::kStalled); }
void SimulatedNetwork::Heal() const { handle_->SetFlow(Route::Flow::kOpen); }

SimulatedTraffic SimulatedNetwork::traffic() const {
  SimulatedTraffic traffic;
  handle_->simulation->loop->Run([&] { traffic = handle_->route->traffic; });
  return traffic;
}

SimulatedClient::SimulatedClient(Store store, SimulatedNetwork network)
    : Store(std::move(store)), network_(std::move(network)) {}

SimulatedStore::SimulatedStore(const SimulationOptions& options)
    : simulation_(std::make_shared<memory::Simulation>(options)) {}

SimulatedClient SimulatedStore::Connect(const SimulatedClientOptions& options) const {
  auto route = std::make_shared<Route>();
  auto connection =
      core::Connection::Create(simulation_->loop, memory::MakeBackend(simulation_->network, route));
  {
    const std::lock_guard lock(simulation_->mutex);
    std::erase_if(simulation_->connections, [](const auto& weak) { return weak.expired(); });
    simulation_->connections.push_back(connection);
  }
  return {core::Access::MakeStore(std::move(connection), {}, options.retry),
          SimulatedNetwork(std::make_shared<RouteHandle>(RouteHandle{simulation_, route}))};
}

SimulatedNetwork SimulatedStore::network() const {
  return SimulatedNetwork(
      std::make_shared<RouteHandle>(RouteHandle{simulation_, simulation_->network->common()}));
}

void SimulatedStore::Advance(Duration by) const {
  if (simulation_->manual) return simulation_->loop->Advance(by);
  std::this_thread::sleep_for(by);
}

Duration SimulatedStore::elapsed() const {
  return core::Elapsed(simulation_->started, simulation_->loop->Now());
}

absl::Status SimulatedStore::WaitUntilParked(int calls, Duration limit) const {
  core::Loop& loop = *simulation_->loop;
  const core::TimePoint deadline = core::Later(std::chrono::steady_clock::now(), limit);
  for (;;) {
    int parked = 0;
    loop.Run([&] { parked = loop.parked_calls(); });
    if (parked >= calls) return absl::OkStatus();
    if (std::chrono::steady_clock::now() >= deadline) {
      return absl::DeadlineExceededError(absl::StrCat(
          parked, " of ", calls, " calls had parked after ", core::FormatDuration(limit)));
    }
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

absl::Status SimulatedStore::FlushCallbacks(Duration limit) const {
  std::unique_lock lock(simulation_->mutex);
  const auto connections = simulation_->connections;
  lock.unlock();
  for (const auto& weak : connections) {
    const auto connection = weak.lock();
    if (!connection) continue;
    const core::TimePoint deadline = core::Later(std::chrono::steady_clock::now(), limit);
    const auto left = [&] { return core::Elapsed(std::chrono::steady_clock::now(), deadline); };
    connection->notifier().Flush(limit);
    // A watch hands over a few updates at a time, so one callback may queue the next.
    do {
      connection->callbacks().Flush(left());
      simulation_->loop->Run([] {});
    } while (!connection->callbacks().IsCurrent() && connection->callbacks().backlog() > 0 &&
             left() > Duration::zero());
    if (left() <= Duration::zero())
      return absl::DeadlineExceededError("callbacks are still running");
  }
  return absl::OkStatus();
}

absl::Status SimulatedStore::ExpireLease(LeaseId id) const {
  absl::Status status;
  simulation_->loop->Run([&] { status = simulation_->network->engine().Revoke(id).status(); });
  return status;
}

void SimulatedStore::Compact() const {
  simulation_->loop->Run([this] { simulation_->network->engine().log().Compact(); });
}

void SimulatedStore::Reset() const {
  simulation_->loop->Run([this] { simulation_->network->Reset(); });
}

}  // namespace muster
