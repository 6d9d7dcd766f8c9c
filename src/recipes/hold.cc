#include "muster/hold.h"

#include <utility>

#include "core/access.h"
#include "core/await.h"
#include "core/subscriber.h"
#include "recipes/hold_state.h"

namespace muster {
namespace recipes {

absl::StatusOr<Hold> HoldState::Acquire(const Store& store, const std::string& prefix,
                                        const HoldOptions& options, Contender contender) {
  core::Connection& connection = *core::Access::ConnectionOf(store);
  auto state = core::MakeOnLoop<HoldState>(connection, store);
  const auto taken = core::Await<core::Nothing>(connection, [&](Done<core::Nothing> done) {
    return Acquisition::Run(
        contender(core::Access::ClientOf(store).WithPrefix(prefix)), options,
        [&, done = std::move(done)](absl::StatusOr<std::unique_ptr<Tenure>> tenure) mutable {
          if (!tenure.ok()) return std::move(done)(tenure.status());
          state->Take(*std::move(tenure), prefix);
          std::move(done)(core::Nothing{});
        });
  });
  if (!taken.ok()) return taken.status();
  return Hold(std::move(state));
}

core::Connection& HoldState::connection() const { return *core::Access::ConnectionOf(store_); }

void HoldState::Take(std::unique_ptr<Tenure> tenure, const std::string& prefix) {
  tenure_ = std::move(tenure);
  key_ = prefix + tenure_->key();
  lease_ = tenure_->lease();
  token_ = tenure_->created();
  fence_ = Condition::CreatedAt(key_, token_);
  changes_ = tenure_->OnChange([this](Hold::State state) {
    if (state != Hold::State::kLost) return;
    connection().notifier().Post([lost = lost_] { lost.request_stop(); });
  });
}

void HoldState::Shutdown() {
  if (tenure_) tenure_->Abandon();
  changes_.Cancel();
  tenure_.reset();
}

}  // namespace recipes

Hold::Hold(std::shared_ptr<recipes::HoldState> state) : state_(std::move(state)) {}
Hold::Hold(Hold&& other) noexcept = default;
Hold& Hold::operator=(Hold&& other) noexcept = default;
Hold::~Hold() = default;

std::string Hold::key() const { return state_ ? state_->key_ : ""; }

Lease Hold::lease() const { return state_ ? state_->lease_ : Lease(); }

Condition Hold::fence() const {
  return state_ ? state_->fence_ : Condition::CreatedAt("moved-from", -1);  // Never true.
}

Revision Hold::fencing_token() const { return state_ ? state_->token_ : 0; }

Hold::State Hold::state() const {
  State state = State::kLost;
  if (!state_ || state_->connection().forked()) return state;
  state_->connection().loop().Run([&] { state = state_->tenure_->state(); });
  return state;
}

absl::Status Hold::why_lost() const {
  if (!state_) return absl::FailedPreconditionError("the Hold was moved from");
  if (state_->connection().forked()) return core::ForkedError();
  absl::Status why;
  state_->connection().loop().Run([&] { why = state_->tenure_->why_lost(); });
  return why;
}

std::stop_token Hold::lost() const {
  return state_ ? state_->lost_.get_token() : std::stop_token();
}

Subscription Hold::Subscribe(absl::AnyInvocable<void(State)> callback) const {
  if (!state_) return {};
  return core::Subscribe<State>(state_->store_, std::move(callback),
                                [this](const core::Emitter<State>& emit) {
                                  emit(state_->tenure_->state());
                                  return state_->tenure_->OnChange(emit);
                                });
}

Subscription Hold::SubscribeToLeaseDeadline(
    absl::AnyInvocable<void(core::TimePoint)> callback) const {
  if (!state_) return {};
  return core::Subscribe<core::TimePoint>(state_->store_, std::move(callback),
                                          [this](const core::Emitter<core::TimePoint>& emit) {
                                            emit(state_->tenure_->deadline());
                                            return state_->tenure_->OnRenewal(emit);
                                          });
}

absl::Status Hold::Release(const CallOptions& options) {
  if (!state_) return absl::OkStatus();
  CallOptions call = options;
  if (call.stop == lost()) call.stop = {};  // Releasing stops that token.
  const auto release = [&](Done<core::Nothing> done) {
    return state_->tenure_->Release(call, std::move(done));
  };
  return core::Await<core::Nothing>(state_->connection(), release).status();
}

}  // namespace muster
