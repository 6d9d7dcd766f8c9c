#include "recipes/leased_key.h"

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "recipes/waiting.h"
#include "store/connection.h"
#include "store/keys.h"

namespace muster::recipes {
namespace {

constexpr Duration kPauseAfterRefusal{2'000};

absl::Status WasReset() { return core::StoreResetError("the store was reset"); }

}  // namespace

LeasedKey::LeasedKey(const core::Client& client, const core::GrantedLease& granted)
    : client_(client), kept_(std::make_shared<core::SharedLease>(client, granted)) {
  FollowLease();
}

LeasedKey::LeasedKey(const core::Client& client, std::shared_ptr<core::SharedLease> session)
    : client_(client),
      kept_(std::move(session)),
      on_session_(std::make_shared<SessionKey>(client, kept_)),
      state_(kept_->state()) {
  FollowLease();
}

LeasedKey::~LeasedKey() { WithdrawInBackground(); }

void LeasedKey::FollowLease() {
  const int resets = client_.connection().kept_leases().resets();
  lease_changes_ = kept_->OnChange([this, resets](Session::State state) {
    if (state != Session::State::kLost) return listeners_.Notify(state_ = state);
    if (client_.connection().closed()) return Lose(core::ClosedError());
    if (client_.connection().kept_leases().resets() != resets) return Lose(WasReset());
    Lose(core::LeaseLostError(
        (on_session_ ? "the session has ended, with " : "the store no longer has ") +
        core::Describe(lease().id)));
  });
}

std::string LeasedKey::UniqueName() const {
  if (on_session_) return on_session_->name();
  return absl::StrCat(absl::Hex(static_cast<std::int64_t>(lease().id)));
}

core::Pending LeasedKey::Create(Txn txn, Done<TxnResult> done) {
  if (on_session_) return on_session_->Create(std::move(txn), std::move(done));
  return client_.Persistent().Commit(std::move(txn), Delivery::kAtLeastOnce, {}, std::move(done));
}

void LeasedKey::Guard(std::string key, Revision created) {
  key_ = std::move(key);
  created_ = created;
  if (why_lost_.ok()) Watch();
}

void LeasedKey::Watch() {
  watch_ = client_.Watch(
      KeyRange::Key(key_), std::nullopt, [this](const absl::StatusOr<WatchUpdate>& update) {
        if (update.ok()) {
          if (absl::Status verdict = Judge(*update); !verdict.ok()) Lose(std::move(verdict));
          return;
        }
        if (client_.connection().closed()) return Lose(core::ClosedError());
        // A refused watch says nothing about the key, and the lease still vouches for it.
        client_.connection().retry_log().Log(client_.loop().Now(), LogLevel::kError,
                                             core::MessageOf(update.status()));
        watch_ = client_.loop().After(kPauseAfterRefusal, [this] { Watch(); });
      });
}

absl::Status LeasedKey::Judge(const WatchUpdate& update) const {
  // Even if the key is there: a restore may have brought back those who were ahead of it.
  if (update.store_reset) return WasReset();
  const auto foreign = [this](const KeyValue& kv) {
    return kv.lease != lease().id || kv.create_revision != created_;
  };
  const auto aborted = [this](const char* what) {
    return absl::AbortedError(core::Quote(client_.view().ToStore(key_)) + what);
  };
  constexpr const char* kGone = " was deleted, or its lease ended";
  constexpr const char* kReplaced = " was replaced";
  if (update.snapshot && update.snapshot->empty()) return aborted(kGone);
  if (update.snapshot && foreign(update.snapshot->front())) return aborted(kReplaced);
  for (const Event& event : update.events) {
    if (event.type == Event::Type::kDelete) return aborted(kGone);
    if (foreign(event.kv)) return aborted(kReplaced);
  }
  return absl::OkStatus();
}

void LeasedKey::Lose(absl::Status why) {
  if (!why_lost_.ok()) return;
  why_lost_ = std::move(why);
  lease_changes_.Cancel();
  if (!on_session_) kept_->Stop();
  watch_.Cancel();
  WithdrawInBackground();
  state_ = Session::State::kLost;
  listeners_.Notify(Session::State::kLost);
}

core::Pending LeasedKey::Release(const CallOptions& call, Done<core::Nothing> done) {
  const bool in_hand = std::exchange(revoking_, true);
  Abandon();
  revoking_ = in_hand;
  if (on_session_) return on_session_->AwaitRemoval(AsRequest(client_, call), std::move(done));
  return client_.Revoke(
      lease().id, call,
      [this, done = std::move(done)](absl::StatusOr<core::Nothing> result) mutable {
        revoking_ |= result.ok();
        WithdrawInBackground();
        std::move(done)(std::move(result));
      });
}

// With no limit, because a store that comes back gives every lease its full TTL again.
void LeasedKey::WithdrawInBackground() {
  if (on_session_) return on_session_->Remove();
  if (std::exchange(revoking_, true) || client_.connection().closed()) return;
  client_.Persistent().RevokeInBackground(lease().id, {});
}

}  // namespace muster::recipes
