#include "muster/session.h"

#include <utility>

#include "base/listeners.h"
#include "store/access.h"
#include "store/await.h"
#include "store/subscriber.h"

namespace muster {

class Session::Impl {
 public:
  explicit Impl(Store store) : store_(std::move(store)) {}

  const Store& store() const { return store_; }
  core::Connection& connection() const { return *core::Access::ConnectionOf(store_); }
  Lease lease() const { return lease_; }
  State state() const {
    State state = State::kLost;
    if (!connection().forked()) connection().loop().Run([&] { state = state_; });
    return state;
  }
  std::stop_token lost() const { return lost_.get_token(); }

  // The rest run on the loop.
  core::Pending Start(const SessionOptions& options, Done<core::Nothing> done) {
    const core::Client& client = core::Access::ClientOf(store_);
    return client.Grant({.ttl = options.ttl}, options.call,
                        [this, &client, done = std::move(done)](
                            const absl::StatusOr<core::GrantedLease>& granted) mutable {
                          if (!granted.ok()) return std::move(done)(granted.status());
                          lease_ = granted->lease;
                          keeper_ = client.KeepAlive(*granted, [this](State now) { Become(now); });
                          std::move(done)(core::Nothing{});
                        });
  }

  core::Pending Listen(const core::Emitter<State>& emit) {
    emit(state_);
    return listeners_.Add(emit);
  }

  void Shutdown() {
    keeper_.Cancel();
    Become(State::kLost);
  }

 private:
  void Become(State state) {
    if (std::exchange(state_, state) == state) return;
    if (state == State::kLost) {
      connection().notifier().Post([lost = lost_] { lost.request_stop(); });
    }
    listeners_.Notify(state);
  }

  Store store_;
  Lease lease_;
  State state_ = State::kAlive;
  std::stop_source lost_;
  core::Listeners<State> listeners_;
  core::Pending keeper_;
};

absl::StatusOr<Session> Session::Create(const Store& store, const SessionOptions& options) {
  core::Connection& connection = *core::Access::ConnectionOf(store);
  auto impl = core::MakeOnLoop<Impl>(connection, store);
  const auto started = core::Await<core::Nothing>(
      connection, [&](Done<core::Nothing> done) { return impl->Start(options, std::move(done)); });
  if (!started.ok()) return started.status();
  return Session(std::move(impl));
}

Session::Session(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

Lease Session::lease() const { return impl_ ? impl_->lease() : Lease(); }

Session::State Session::state() const { return impl_ ? impl_->state() : State::kLost; }

std::stop_token Session::lost() const { return impl_ ? impl_->lost() : std::stop_token(); }

Subscription Session::Subscribe(absl::AnyInvocable<void(State)> callback) const {
  if (!impl_) return {};
  return core::Subscribe<State>(
      impl_->store(), std::move(callback),
      [this](const core::Emitter<State>& emit) { return impl_->Listen(emit); });
}

absl::Status Session::Close(const CallOptions& options) {
  if (!impl_) return absl::OkStatus();
  if (impl_->connection().forked()) return core::ForkedError();
  impl_->connection().loop().Run([this] { impl_->Shutdown(); });
  CallOptions call = options;
  if (call.stop == lost()) call.stop = {};  // Closing has just stopped that token.
  return impl_->store().RevokeLease(impl_->lease().id, call);
}

}  // namespace muster
