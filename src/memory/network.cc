#include "memory/network.h"

#include <algorithm>

namespace muster::memory {
namespace {

Fate InjectedFate(Route& route, RequestKind kind) {
  for (auto next = route.injected.begin(); next != route.injected.end(); ++next) {
    auto& [fault, options] = *next;
    if (options.kind != RequestKind::kAny && options.kind != kind) continue;
    if (options.skip > 0) {
      --options.skip;
      break;
    }
    const Fate fate{.fault = fault, .silent = options.silent, .late_by = options.late_by};
    if (--options.count == 0) route.injected.erase(next);
    return fate;
  }
  return {};
}

}  // namespace

Route::Flow Network::FlowOf(const Route& route) const {
  return std::max(route.flow, common_->flow);
}

Fate Network::DrawFate(Route& route, RequestKind kind) {
  if (FlowOf(route) == Route::Flow::kPartitioned) return {.fault = Fault::kRefuse};
  Fate fate = InjectedFate(route, kind);
  if (!fate.fault) fate = InjectedFate(*common_, kind);
  if (!fate.fault) fate = RandomFate(route.faults);
  if (!fate.fault) fate = RandomFate(common_->faults);
  if (fate.sent()) {
    ++route.traffic.requests;
    ++common_->traffic.requests;
  }
  return fate;
}

Fate Network::RandomFate(const FaultRates& faults) {
  for (const auto& [probability, fault] : {std::pair(faults.refuse, Fault::kRefuse),
                                           std::pair(faults.lose_request, Fault::kLoseRequest),
                                           std::pair(faults.lose_reply, Fault::kLoseReply),
                                           std::pair(faults.late_request, Fault::kLateRequest)}) {
    if (!Chance(probability)) continue;
    return {.fault = fault, .silent = Chance(faults.silent), .late_by = UpTo(faults.max_late_by)};
  }
  return {};
}

Duration Network::UpTo(Duration most) {
  if (most <= Duration::zero()) return Duration::zero();
  const std::uint64_t choices = static_cast<std::uint64_t>(most.count()) + 1;
  return Duration(static_cast<Duration::rep>(loop_.Random() % choices));
}

Duration Network::DrawDelay(const Route& route) {
  // Capped, so that a delay of kForever does not overflow the sum.
  constexpr Duration kLongest = kForever / 8;
  Duration total{};
  for (const FaultRates* faults : {&route.faults, &std::as_const(*common_).faults}) {
    total += std::clamp(faults->delay, Duration::zero(), kLongest);
    total += UpTo(std::min(faults->jitter, kLongest));
  }
  return total;
}

bool Network::DrawEvents(Route& route, std::int64_t events) {
  route.traffic.events += events;
  common_->traffic.events += events;
  return !Chance(route.faults.lose_reply) && !Chance(common_->faults.lose_reply);
}

void Network::Carry(const RoutePtr& route, core::TimePoint when, core::Task arrive) {
  const std::uint64_t id = carried_++;
  under_way_.emplace_hint(
      under_way_.end(), id,
      loop_.At(when, [this, id, route = route, arrive = std::move(arrive)]() mutable {
        under_way_.erase(id);
        Arrive(std::move(route), std::move(arrive));
      }));
}

void Network::Arrive(RoutePtr route, core::Task arrive) {
  if (FlowOf(*route) != Route::Flow::kStalled) return std::move(arrive)();
  held_.emplace_back(std::move(route), std::move(arrive));
}

void Network::SetFlow(Route& route, Route::Flow flow) {
  route.flow = flow;
  listeners_.Notify(/*reset=*/false);
  for (auto& [way, arrive] : std::exchange(held_, {})) Arrive(std::move(way), std::move(arrive));
}

void Network::Reset() {
  under_way_.clear();
  held_.clear();
  engine_.Reset();
  listeners_.Notify(/*reset=*/true);
}

}  // namespace muster::memory
