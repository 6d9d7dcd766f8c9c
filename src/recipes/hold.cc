#include "muster/hold.h"

#include <utility>

#include "recipes/hold_state.h"
#include "store/access.h"
#include "store/await.h"
#include "store/subscriber.h"

namespace muster {
namespace recipes {

absl::StatusOr<Hold> HoldState::Acquire(const Store& store, const std::string& prefix,
                                        const HoldOptions& options, Contender contender) {
  core::Connection& connection = *core::Access::ConnectionOf(store);
  auto state = core::MakeOnLoop<HoldState>(connection, store);
  const auto taken = core::Await<core::Nothing>(connection, [&](Done<core::Nothing> done) {
    return state->Start(prefix, options, contender, std::move(done));
  });
  if (!taken.ok()) return taken.status();
  return Hold(std::move(state));
}

void HoldState::AcquireAsync(const Store& store, const std::string& prefix,
                             const HoldOptions& options, Contender contender, Done<Hold> done) {
  core::Connection& connection = *core::Access::ConnectionOf(store);
  // The callback owns the state, which must not be destroyed on the loop.
  auto owned = core::MakeOnLoop<HoldState>(connection, store);
  HoldState& state = *owned;
  core::Launch<core::Nothing>(
      connection,
      [&](Done<core::Nothing> taken) {
        return state.Start(prefix, options, contender, std::move(taken));
      },
      [owned = std::move(owned),
       done = std::move(done)](const absl::StatusOr<core::Nothing>& taken) mutable {
        if (!done) return;
        taken.ok() ? std::move(done)(Hold(std::move(owned))) : std::move(done)(taken.status());
      });
}

core::Pending HoldState::Start(const std::string& prefix, const HoldOptions& options,
                               Contender contender, Done<core::Nothing> done) {
  return Acquisition::Run(contender(core::Access::ClientOf(store_).WithPrefix(prefix)), options,
                          [this, prefix, done = std::move(done)](
                              absl::StatusOr<std::unique_ptr<LeasedKey>> leased_key) mutable {
                            if (!leased_key.ok()) return std::move(done)(leased_key.status());
                            Take(*std::move(leased_key), prefix);
                            std::move(done)(core::Nothing{});
                          });
}

core::Connection& HoldState::connection() const { return *core::Access::ConnectionOf(store_); }

void HoldState::Take(std::unique_ptr<LeasedKey> leased_key, const std::string& prefix) {
  leased_key_ = std::move(leased_key);
  key_ = prefix + leased_key_->key();
  lease_ = leased_key_->lease();
  token_ = leased_key_->created();
  fence_ = Condition::CreatedAt(key_, token_);
  changes_ = leased_key_->OnChange([this](Hold::State state) {
    if (state != Hold::State::kLost) return;
    connection().notifier().Post([lost = lost_] { lost.request_stop(); });
  });
}

void HoldState::Shutdown() {
  if (leased_key_) leased_key_->Abandon();
  changes_.Cancel();
  leased_key_.reset();
}

}  // namespace recipes

Hold::Hold(std::shared_ptr<recipes::HoldState> state) : state_(std::move(state)) {}
Hold::Hold(Hold&& other) noexcept = default;
Hold& Hold::operator=(Hold&& other) noexcept = default;
Hold::~Hold() = default;

std::string Hold::key() const { return state_->key_; }

Lease Hold::lease() const { return state_->lease_; }

Condition Hold::fence() const { return state_->fence_; }

Revision Hold::fencing_token() const { return state_->token_; }

Hold::State Hold::state() const {
  State state = State::kLost;
  if (state_->connection().forked()) return state;
  state_->connection().loop().Run([&] { state = state_->leased_key_->state(); });
  return state;
}

absl::Status Hold::why_lost() const {
  if (state_->connection().forked()) return core::ForkedError();
  absl::Status why;
  state_->connection().loop().Run([&] { why = state_->leased_key_->why_lost(); });
  return why;
}

std::stop_token Hold::lost() const { return state_->lost_.get_token(); }

Subscription Hold::Subscribe(absl::AnyInvocable<void(State)> callback) const {
  return core::Subscribe<State>(state_->store_, std::move(callback),
                                [this](const core::Emitter<State>& emit) {
                                  emit(state_->leased_key_->state());
                                  return state_->leased_key_->OnChange(emit);
                                });
}

Subscription Hold::SubscribeToLeaseDeadline(
    absl::AnyInvocable<void(core::TimePoint)> callback) const {
  return core::Subscribe<core::TimePoint>(state_->store_, std::move(callback),
                                          [this](const core::Emitter<core::TimePoint>& emit) {
                                            emit(state_->leased_key_->deadline());
                                            return state_->leased_key_->OnRenewal(emit);
                                          });
}

absl::Status Hold::Release(const CallOptions& options) {
  CallOptions call = options;
  if (call.stop == lost()) call.stop = {};  // Releasing stops that token.
  const auto release = [&](Done<core::Nothing> done) {
    return state_->leased_key_->Release(call, std::move(done));
  };
  return core::Await<core::Nothing>(state_->connection(), release).status();
}

}  // namespace muster
