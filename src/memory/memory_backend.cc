#include "memory/memory_backend.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "muster/memory_store.h"
#include "store/access.h"
#include "store/connection.h"
#include "store/txn.h"

namespace muster {
namespace memory {
namespace {

using core::Attempt;
using core::Failure;
using core::Outcome;
using core::Pending;
using core::Reply;

constexpr char kEndpoint[] = "memory";

template <class T>
using Serve = absl::AnyInvocable<absl::StatusOr<T>(Engine&) &&>;

Failure Trouble(const std::string& what, Failure::Retry retry, bool maybe_applied) {
  return {.status = absl::UnavailableError(what),
          .retry = retry,
          .maybe_applied = maybe_applied,
          .endpoint = kEndpoint};
}

Failure Broken() { return Trouble("the connection broke", Failure::Retry::kNow, true); }

// A request or a watch, from the client's side. Messages refer to it weakly.
struct Exchange {
  // Once only. The callback may destroy the owner's Pending.
  void Fail(Failure failure) {
    if (auto last = End()) std::move(last)(std::move(failure));
  }
  absl::AnyInvocable<void(Failure) &&> End() {
    timeout.Cancel();
    cut.Cancel();
    watch.Cancel();
    progress.Cancel();
    return std::exchange(on_failure, nullptr);
  }
  bool open() const { return static_cast<bool>(on_failure); }

  absl::AnyInvocable<void(Failure) &&> on_failure;
  Pending timeout;
  Pending cut;
  Pending watch;
  Pending progress;
  core::TimePoint last_arrival{};  // Keeps a watch's messages in order.
};

// The store's end of an Exchange.
class Responder {
 public:
  Responder(Network& network, RoutePtr route, std::weak_ptr<Exchange> exchange)
      : network_(&network), route_(std::move(route)), exchange_(std::move(exchange)) {}

  // The exchange, unless the client has given up on it.
  std::shared_ptr<Exchange> Listener() const {
    auto exchange = exchange_.lock();
    return exchange && exchange->open() ? exchange : nullptr;
  }

  void Send(absl::AnyInvocable<void(Exchange&) &&> deliver) const {
    const auto exchange = Listener();
    if (!exchange) return;
    exchange->last_arrival = std::max(
        exchange->last_arrival, core::Later(network_->loop().Now(), network_->DrawDelay(*route_)));
    network_->Carry(route_, exchange->last_arrival,
                    [weak = exchange_, deliver = std::move(deliver)]() mutable {
                      const auto alive = weak.lock();
                      if (alive && alive->open()) std::move(deliver)(*alive);
                    });
  }

  void SendFailure(Failure failure) const {
    Send([failure = std::move(failure)](Exchange& exchange) mutable {
      exchange.Fail(std::move(failure));
    });
  }

  void SendEvents(core::WatchSink& sink, std::vector<Event> events) const {
    if (events.empty()) return;
    if (!network_->DrawEvents(*route_, std::ssize(events))) return SendFailure(Broken());
    Send([&sink, events = std::move(events)](Exchange&) mutable {
      sink.OnEvents(std::move(events));
    });
  }

 private:
  Network* network_;
  RoutePtr route_;
  std::weak_ptr<Exchange> exchange_;
};

class MemoryBackend final : public core::Backend {
 public:
  MemoryBackend(std::shared_ptr<Network> network, RoutePtr route)
      : network_(std::move(network)), route_(std::move(route)) {}

  void Start(core::Connection& connection) override {
    changes_ = network_->OnChange([this, &connection](bool reset) {
      const bool open = network_->FlowOf(*route_) == Route::Flow::kOpen;
      if (open) cut_off_at_.reset();
      if (!open && !cut_off_at_) cut_off_at_ = network_->loop().Now();
      connection.StateChanged();
      if (reset || partitioned()) exchanges_.NotifyOnce();
    });
  }

  Pending Read(const core::ReadRequest& request, const Attempt& attempt,
               Reply<core::Page> reply) override {
    return Ask<core::Page>(
        Draw(RequestKind::kRead), attempt,
        [request](Engine& engine) -> absl::StatusOr<core::Page> {
          auto list = engine.Read(request.range, request.query, request.revision);
          if (!list.ok()) return list.status();
          return core::Page{*std::move(list), engine.epoch()};
        },
        std::move(reply));
  }

  std::unique_ptr<core::Write> NewWrite(Txn txn, Delivery delivery) override;

  Pending Grant(Lease wanted, const Attempt& attempt, Reply<Lease> reply) override {
    return Ask<Lease>(
        Draw(RequestKind::kLease), attempt,
        [wanted](Engine& engine) { return engine.Grant(wanted); }, std::move(reply));
  }

  Pending Refresh(LeaseId id, const Attempt& attempt, Reply<Lease> reply) override {
    return Ask<Lease>(
        Draw(RequestKind::kLease), attempt, [id](Engine& engine) { return engine.Refresh(id); },
        std::move(reply));
  }

  Pending Revoke(LeaseId id, const Attempt& attempt, Reply<core::Nothing> reply) override {
    return Ask<core::Nothing>(
        Draw(RequestKind::kLease), attempt, [id](Engine& engine) { return engine.Revoke(id); },
        std::move(reply));
  }

  Pending TimeToLive(LeaseId id, bool keys, const Attempt& attempt,
                     Reply<LeaseInfo> reply) override {
    return Ask<LeaseInfo>(
        Draw(RequestKind::kLease), attempt,
        [id, keys](Engine& engine) { return engine.TimeToLive(id, keys); }, std::move(reply));
  }

  Pending ListLeases(core::Loop& /*loop*/, const Attempt& attempt,
                     Reply<std::vector<LeaseId>> reply) override {
    return Ask<std::vector<LeaseId>>(
        Draw(RequestKind::kLease), attempt, [](Engine& engine) { return engine.Leases(); },
        std::move(reply));
  }

  void AskForProgress() override { progress_requests_.Notify(); }

  Pending Watch(const KeyRange& range, std::optional<Revision> after, const Attempt& attempt,
                core::WatchSink& sink) override {
    return Send(
        Draw(RequestKind::kWatch), attempt,
        [this, range, after, &sink, previous = sink.needs().previous](Engine& engine,
                                                                      const Responder& responder) {
          const auto listener = responder.Listener();
          if (!listener) return;
          responder.Send([&sink, now = engine.revision(), epoch = engine.epoch()](Exchange& to) {
            to.timeout.Cancel();
            sink.OnCreated(now, epoch);
          });
          auto backlog = engine.log().Since(range, after.value_or(engine.revision()), previous);
          if (!backlog.ok()) return responder.SendFailure({.status = backlog.status()});
          responder.SendEvents(sink, std::move(backlog->events));
          responder.Send(
              [&sink, through = backlog->through](Exchange&) { sink.OnProgress(through); });
          listener->watch = engine.log().Watch(
              range,
              [responder, &sink](std::vector<Event> events) {
                responder.SendEvents(sink, std::move(events));
              },
              previous);
          listener->progress = progress_requests_.Add([responder, &sink, &engine] {
            responder.Send([&sink, now = engine.revision()](Exchange&) { sink.OnProgress(now); });
          });
        },
        [&sink](Failure failure) { sink.OnEnded(std::move(failure)); });
  }

  ConnectionState state() const override {
    ConnectionState state{.phase = ConnectionState::Phase::kConnected, .endpoint = kEndpoint};
    state.silence = cut_off_at_ ? core::Elapsed(*cut_off_at_, network_->loop().Now()) : Duration();
    if (network_->FlowOf(*route_) != Route::Flow::kOpen) {
      state.phase = ConnectionState::Phase::kDisconnected;
      state.detail = partitioned() ? "the network is partitioned" : "the network is stalled";
    }
    return state;
  }

  core::Epoch epoch() const { return network_->engine().epoch(); }
  Fate Draw(RequestKind kind) { return network_->DrawFate(*route_, kind); }

  template <class T>
  Pending Ask(const Fate& fate, const Attempt& attempt, Serve<T> serve, Reply<T> reply) {
    // The exchange owns the reply, so that cancelling destroys it.
    auto owned = std::make_unique<Reply<T>>(std::move(reply));
    Reply<T>* borrowed = owned.get();
    return Send(
        fate, attempt,
        [serve = std::move(serve), borrowed](Engine& engine, const Responder& responder) mutable {
          absl::StatusOr<T> result = std::move(serve)(engine);
          if (!result.ok()) return responder.SendFailure({.status = std::move(result).status()});
          responder.Send([borrowed, value = *std::move(result)](Exchange& exchange) mutable {
            const auto owner = exchange.End();
            std::move (*borrowed)(std::move(value));
          });
        },
        [owned = std::move(owned)](Failure failure) { std::move (*owned)(std::move(failure)); });
  }

 private:
  bool partitioned() const { return network_->FlowOf(*route_) == Route::Flow::kPartitioned; }

  Pending Send(const Fate& fate, const Attempt& attempt,
               absl::AnyInvocable<void(Engine&, const Responder&) &&> serve,
               absl::AnyInvocable<void(Failure) &&> on_failure) {
    core::Loop& loop = network_->loop();
    const auto exchange = std::make_shared<Exchange>();
    exchange->on_failure = std::move(on_failure);
    const auto failing = [weak = std::weak_ptr(exchange)](Failure failure) {
      return [weak, failure = std::move(failure)]() mutable {
        if (const auto alive = weak.lock()) alive->Fail(std::move(failure));
      };
    };
    Pending owner([exchange] { exchange->End(); });
    if (!fate.sent()) {
      exchange->timeout = loop.After(
          fate.silent ? attempt.timeout : Duration(),
          failing(partitioned()
                      ? Trouble("the network is partitioned", Failure::Retry::kAfterPause, false)
                      : Trouble("the connection was refused", Failure::Retry::kNow, false)));
      return owner;
    }
    exchange->timeout = loop.After(attempt.timeout, [failing, limit = attempt.timeout] {
      failing(Trouble("no answer in " + core::FormatDuration(limit), Failure::Retry::kAfterPause,
                      true))();
    });
    exchange->cut = exchanges_.Add([failing] { failing(Broken())(); });

    core::TimePoint arrival = core::Later(loop.Now(), network_->DrawDelay(*route_));
    const core::TimePoint fault_shows = arrival;
    if (fate.fault == Fault::kLateRequest) arrival = core::Later(arrival, fate.late_by);
    if (fate.fault != Fault::kLoseRequest) {
      // After any fault the reply has nowhere to go.
      Responder responder(*network_, route_, fate.fault ? nullptr : exchange);
      network_->Carry(
          route_, arrival,
          [&engine = network_->engine(), serve = std::move(serve),
           responder = std::move(responder)]() mutable { std::move(serve)(engine, responder); });
    }
    if (fate.fault && !fate.silent) network_->Carry(route_, fault_shows, failing(Broken()));
    return owner;
  }

  std::shared_ptr<Network> network_;
  RoutePtr route_;
  core::Listeners<> exchanges_;
  core::Listeners<> progress_requests_;
  std::optional<core::TimePoint> cut_off_at_;
  Pending changes_;
};

class MemoryWrite final : public core::Write {
 public:
  MemoryWrite(MemoryBackend& backend, Txn txn, Delivery delivery)
      : backend_(backend),
        writes_(core::HasWrites(txn)),
        delivery_(delivery),
        shared_(std::make_shared<Shared>(Shared{.txn = std::move(txn)})) {}

  Pending Try(const Attempt& attempt, Reply<TxnResult> reply) override {
    const bool once = writes_ && delivery_ == Delivery::kExactlyOnce;
    if (!unsettled_) epoch_ = backend_.epoch();
    const Fate fate = backend_.Draw(writes_ ? RequestKind::kWrite : RequestKind::kRead);
    in_flight_ = fate.sent();
    return backend_.Ask<TxnResult>(
        fate, attempt,
        [shared = shared_, once, epoch = epoch_](Engine& engine) -> absl::StatusOr<TxnResult> {
          if (!once) return engine.Commit(shared->txn);
          if (engine.epoch() != epoch) return core::StoreResetError("the store was replaced");
          if (!shared->receipt) shared->receipt = engine.Commit(shared->txn);
          return *shared->receipt;
        },
        [this, once, reply = std::move(reply)](Outcome<TxnResult> outcome) mutable {
          in_flight_ = false;
          if (auto* failure = std::get_if<Failure>(&outcome)) {
            const bool answered = failure->retry == Failure::Retry::kNever;
            if (once && answered && !IsStoreReset(failure->status)) unsettled_ = false;
            unsettled_ |= failure->maybe_applied;
            if (in_doubt() && delivery_ == Delivery::kAtMostOnce) {
              failure->retry = Failure::Retry::kNever;
            }
          }
          std::move(reply)(std::move(outcome));
        });
  }

  bool in_doubt() const override { return writes_ && (in_flight_ || unsettled_); }

 private:
  // Requests under way share it. The first to arrive applies, and the rest get its answer.
  struct Shared {
    Txn txn;
    std::optional<absl::StatusOr<TxnResult>> receipt{};
  };

  MemoryBackend& backend_;
  const bool writes_;
  const Delivery delivery_;
  std::shared_ptr<Shared> shared_;
  core::Epoch epoch_ = 0;
  bool in_flight_ = false;
  bool unsettled_ = false;
};

std::unique_ptr<core::Write> MemoryBackend::NewWrite(Txn txn, Delivery delivery) {
  return std::make_unique<MemoryWrite>(*this, std::move(txn), delivery);
}

}  // namespace

std::unique_ptr<core::Backend> MakeBackend(std::shared_ptr<Network> network, RoutePtr route) {
  return std::make_unique<MemoryBackend>(std::move(network), std::move(route));
}

}  // namespace memory

Store MakeMemoryStore(const MemoryStoreOptions& options) {
  const std::shared_ptr<core::Loop> loop = core::Loop::Create();
  std::unique_ptr<core::Backend> backend;
  loop->Run([&] {
    backend = memory::MakeBackend(std::make_shared<memory::Network>(*loop, options),
                                  std::make_shared<memory::Route>());
  });
  return core::Access::MakeStore(core::Connection::Create(loop, std::move(backend)), {}, {});
}

}  // namespace muster
