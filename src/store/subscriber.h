// Carries values from the loop to a user's callback, under Subscription's rules.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "io/loop.h"
#include "muster/watch.h"
#include "store/access.h"
#include "store/connection.h"

namespace muster::core {

// Decides whether a callback may still run. Queued calls share it, and it does not own the
// connection, so it may be dropped on any thread.
class CallbackGate {
 public:
  // `destroy` destroys the callback.
  explicit CallbackGate(Task destroy) : destroy_(std::move(destroy)) {}

  // On the callback thread: runs `call` unless the gate is shut.
  void Pass(absl::FunctionRef<void()> call);
  // Waits for a running call, unless this is its thread.
  void Shut();

 private:
  // Ends this thread's use of the callback, destroying it if the gate is shut.
  void Release(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable idle_;
  std::thread::id busy_;  // Who is running or destroying the callback.
  bool shut_ = false;
  Task destroy_;
};

// What a Subscription holds.
class Subscriber {
 public:
  Subscriber(std::shared_ptr<Connection> connection, std::shared_ptr<CallbackGate> gate)
      : connection_(std::move(connection)), gate_(std::move(gate)) {}
  Subscriber(const Subscriber&) = delete;
  Subscriber& operator=(const Subscriber&) = delete;
  ~Subscriber() = default;

  static std::shared_ptr<Subscriber> Create(std::shared_ptr<Connection> connection,
                                            std::shared_ptr<CallbackGate> gate);
  void set_source(Pending source) { source_ = std::move(source); }
  // `request` runs on the loop, and only while the source is there.
  void OnProgressRequest(absl::AnyInvocable<void()> request) { request_ = std::move(request); }
  void RequestProgress();
  void Cancel();

 private:
  std::shared_ptr<Connection> connection_;
  std::shared_ptr<CallbackGate> gate_;
  Pending source_;
  absl::AnyInvocable<void()> request_;
};

// Queues calls of a user's callback. Copyable; use it on the loop.
template <class T>
class Emitter {
 public:
  using Callback = absl::AnyInvocable<void(T)>;

  Emitter(Connection& connection, Callback callback)
      : connection_(&connection),
        callback_(std::make_shared<Callback>(std::move(callback))),
        gate_(std::make_shared<CallbackGate>([callback = callback_] { *callback = nullptr; })) {}

  // `then`, if given, runs on the callback thread after the call.
  void operator()(T value, Task then = nullptr) const {
    connection_->callbacks().Post([gate = gate_, callback = callback_, value = std::move(value),
                                   then = std::move(then)]() mutable {
      gate->Pass([&] {
        if (*callback) (*callback)(std::move(value));
      });
      if (then) std::move(then)();
    });
  }

  const std::shared_ptr<CallbackGate>& gate() const { return gate_; }

 private:
  Connection* connection_;
  std::shared_ptr<Callback> callback_;
  std::shared_ptr<CallbackGate> gate_;
};

// Calls `start(Emitter<T>) -> Pending` on the loop; the Subscription owns that Pending and keeps
// the connection open. Off the loop. In a forked child nothing is started.
template <class T, class Start>
Subscription Subscribe(const Store& store, absl::AnyInvocable<void(T)> callback, Start&& start) {
  const std::shared_ptr<Connection>& connection = Access::ConnectionOf(store);
  if (connection->forked()) return {};
  const Emitter<T> emit(*connection, std::move(callback));
  auto subscriber = Subscriber::Create(connection, emit.gate());
  connection->loop().Run([&] { subscriber->set_source(start(emit)); });
  return Access::MakeSubscription(std::move(subscriber));
}

}  // namespace muster::core
