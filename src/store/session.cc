#include "muster/session.h"

#include <utility>

#include "store/access.h"
#include "store/await.h"
#include "store/shared_lease.h"
#include "store/subscriber.h"

namespace muster {

class Session::Impl {
 public:
  explicit Impl(Store store) : store_(std::move(store)) {}

  const Store& store() const { return store_; }
  core::Connection& connection() const { return *core::Access::ConnectionOf(store_); }
  const std::shared_ptr<core::SharedLease>& kept() const { return kept_; }
  Lease lease() const { return kept_->lease(); }
  State state() const {
    State state = State::kLost;
    if (!connection().forked()) connection().loop().Run([&] { state = kept_->state(); });
    return state;
  }
  std::stop_token lost() const { return lost_.get_token(); }

  // The rest run on the loop.
  core::Pending Start(const SessionOptions& options, Done<core::Nothing> done) {
    const core::Client& client = core::Access::ClientOf(store_);
    auto keep = [this, &client, done = std::move(done)](
                    const absl::StatusOr<core::GrantedLease>& granted) mutable {
      if (!granted.ok()) return std::move(done)(granted.status());
      kept_ = std::make_shared<core::SharedLease>(client, *granted);
      changes_ = kept_->OnChange([this](State state) {
        if (state != State::kLost) return;
        connection().notifier().Post([lost = lost_] { lost.request_stop(); });
      });
      std::move(done)(core::Nothing{});
    };
    if (options.lease != LeaseId::kNone) {
      return client.Refresh(options.lease, options.call, std::move(keep));
    }
    return client.Grant({.ttl = options.ttl}, options.call, std::move(keep));
  }

  core::Pending Listen(const core::Emitter<State>& emit) {
    emit(kept_->state());
    return kept_->OnChange(emit);
  }

  void Shutdown() {
    if (kept_) kept_->Stop();
    changes_.Cancel();
  }

 private:
  Store store_;
  std::shared_ptr<core::SharedLease> kept_;  // Set once there is a Session.
  std::stop_source lost_;
  core::Pending changes_;
};

absl::StatusOr<Session> Session::Create(const Store& store, const SessionOptions& options) {
  core::Connection& connection = *core::Access::ConnectionOf(store);
  auto impl = core::MakeOnLoop<Impl>(connection, store);
  const auto started = core::Await<core::Nothing>(
      connection, [&](Done<core::Nothing> done) { return impl->Start(options, std::move(done)); });
  if (!started.ok()) return started.status();
  return Session(std::move(impl));
}

std::shared_ptr<core::SharedLease> core::Access::LeaseOf(const Session& session) {
  return session.impl_ ? session.impl_->kept() : nullptr;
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
