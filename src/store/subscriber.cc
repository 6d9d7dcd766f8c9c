#include "store/subscriber.h"

namespace muster {
namespace core {

void CallbackGate::Pass(absl::FunctionRef<void()> call) {
  std::unique_lock lock(mutex_);
  if (shut_) return;
  busy_ = std::this_thread::get_id();
  lock.unlock();
  call();
  lock.lock();
  Release(lock);
}

void CallbackGate::Shut() {
  std::unique_lock lock(mutex_);
  shut_ = true;
  if (busy_ == std::this_thread::get_id()) return;
  idle_.wait(lock, [this] { return busy_ == std::thread::id(); });
  busy_ = std::this_thread::get_id();
  Release(lock);
}

void CallbackGate::Release(std::unique_lock<std::mutex>& lock) {
  if (shut_ && destroy_) {
    Task destroy = std::exchange(destroy_, nullptr);
    lock.unlock();
    std::exchange(destroy, nullptr)();
    lock.lock();
  }
  busy_ = std::thread::id();
  idle_.notify_all();
}

std::shared_ptr<Subscriber> Subscriber::Create(std::shared_ptr<Connection> connection,
                                               std::shared_ptr<CallbackGate> gate) {
  return {new Subscriber(std::move(connection), std::move(gate)), [](Subscriber* unused) {
            if (unused->connection_->forked()) return;
            unused->Cancel();
            delete unused;
          }};
}

void Subscriber::RequestProgress() {
  if (connection_->forked()) return;
  connection_->loop().Run([this] {
    if (source_ && request_) request_();
  });
}

void Subscriber::Cancel() {
  if (connection_->forked()) return;
  connection_->loop().Run([this] { source_.Cancel(); });
  gate_->Shut();
}

}  // namespace core

Subscription::Subscription() = default;
Subscription::Subscription(std::shared_ptr<core::Subscriber> subscriber)
    : subscriber_(std::move(subscriber)) {}
Subscription::Subscription(Subscription&& other) noexcept = default;
Subscription& Subscription::operator=(Subscription&& other) noexcept = default;
Subscription::~Subscription() = default;

void Subscription::RequestProgress() {
  if (subscriber_) subscriber_->RequestProgress();
}

void Subscription::Cancel() {
  // A copy, because the callback that this destroys may own the Subscription.
  if (const auto subscriber = subscriber_) subscriber->Cancel();
}

}  // namespace muster
