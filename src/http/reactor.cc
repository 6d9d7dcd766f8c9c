#include "http/reactor.h"

#include <event2/event.h>
#include <event2/thread.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/status.h"

namespace muster::http {
namespace {

void DoNothing(evutil_socket_t /*fd*/, short /*what*/, void* /*context*/) {}

event_base* NewBase() {
  static const bool threads = evthread_use_pthreads() == 0;
  event_config* config = threads ? event_config_new() : nullptr;
  if (config == nullptr) return nullptr;
  event_config_set_flag(config, EVENT_BASE_FLAG_IGNORE_ENV | EVENT_BASE_FLAG_PRECISE_TIMER);
  event_base* base = event_base_new_with_config(config);
  event_config_free(config);
  return base;
}

}  // namespace

absl::StatusOr<Reactor::WithLoop> Reactor::Start() {
  // libevent ends the process if it cannot open the few that it needs.
  if (absl::Status spare = core::CheckSpareDescriptors(6); !spare.ok()) return spare;
  event_base* base = NewBase();
  if (base == nullptr) return absl::ResourceExhaustedError("cannot start libevent");
  auto* reactor = new Reactor(base);
  auto loop = core::Loop::Create(std::unique_ptr<Reactor>(reactor));
  if (!loop->status().ok()) return loop->status();
  loop->Run([&] { reactor->loop_ = loop.get(); });
  return WithLoop{std::move(loop), reactor};
}

Reactor::Reactor(event_base* base)
    : base_(base),
      alarm_(event_new(base, -1, 0, DoNothing, nullptr)),
      wake_(event_new(base, -1, 0, DoNothing, nullptr)) {}

Reactor::~Reactor() {
  event_free(alarm_);
  event_free(wake_);
  event_base_free(base_);
}

core::Pending Reactor::While(int fd, Readiness readiness, std::function<void()> handler) {
  struct Ticket {
    Reactor* reactor;
    std::uint64_t id;
  };
  auto ticket = std::make_unique<Ticket>(Ticket{this, added_++});
  handlers_.emplace(ticket->id, std::move(handler));
  event* watch = event_new(
      base_, fd, EV_PERSIST | (readiness == Readiness::kReadable ? EV_READ : EV_WRITE),
      [](evutil_socket_t /*fd*/, short /*what*/, void* context) {
        const auto* fired = static_cast<const Ticket*>(context);
        fired->reactor->ready_.push_back(fired->id);
      },
      ticket.get());
  event_add(watch, nullptr);
  return core::Pending([this, watch, ticket = std::move(ticket)] {
    event_free(watch);
    handlers_.erase(ticket->id);
  });
}

void Reactor::Wait(core::TimePoint until) {
  using std::chrono::microseconds;
  const auto left = std::chrono::ceil<microseconds>(until - std::chrono::steady_clock::now());
  const auto wait = std::clamp<microseconds>(left, microseconds(0), std::chrono::hours(1)).count();
  const timeval limit{.tv_sec = wait / 1'000'000, .tv_usec = wait % 1'000'000};
  event_add(alarm_, &limit);
  event_base_loop(base_, EVLOOP_ONCE);
}

void Reactor::Dispatch() {
  for (const std::uint64_t id : std::exchange(ready_, {})) {
    const auto found = handlers_.find(id);
    if (found == handlers_.end()) continue;
    const std::function<void()> handler = found->second;  // It may cancel itself.
    handler();
  }
}

void Reactor::Wake() { event_active(wake_, 0, 0); }

}  // namespace muster::http
