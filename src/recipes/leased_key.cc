#include "recipes/leased_key.h"

#include <cstdint>
#include <memory>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "store/connection.h"
#include "store/keys.h"

namespace muster::recipes {
namespace {

constexpr Duration kPauseAfterRefusal{2'000};

}  // namespace

LeasedKey::LeasedKey(const core::Client& client, const core::GrantedLease& granted)
    : client_(client), lease_(granted.lease), deadline_(granted.deadline()) {
  keeper_ = client_.KeepAlive(
      granted,
      [this](Session::State state) {
        if (state != Session::State::kLost) return listeners_.Notify(state_ = state);
        Lose(client_.connection().closed()
                 ? core::ClosedError()
                 : core::LeaseLostError("the store no longer has " + core::Describe(lease_.id)));
      },
      [this](core::TimePoint deadline) { renewals_.Notify(deadline_ = deadline); });
}

LeasedKey::~LeasedKey() { RevokeInBackground(); }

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
  if (update.store_reset) return core::StoreResetError("the store was reset");
  const auto foreign = [this](const KeyValue& kv) {
    return kv.lease != lease_.id || kv.create_revision != created_;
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
  keeper_.Cancel();
  watch_.Cancel();
  RevokeInBackground();
  state_ = Session::State::kLost;
  listeners_.Notify(Session::State::kLost);
}

core::Pending LeasedKey::Release(const CallOptions& call, Done<core::Nothing> done) {
  const bool in_hand = std::exchange(revoking_, true);
  Abandon();
  revoking_ = in_hand;
  return client_.Revoke(
      lease_.id, call,
      [this, done = std::move(done)](absl::StatusOr<core::Nothing> result) mutable {
        revoking_ |= result.ok();
        RevokeInBackground();
        std::move(done)(std::move(result));
      });
}

// With no limit, because a store that comes back gives every lease its full TTL again.
void LeasedKey::RevokeInBackground() {
  if (std::exchange(revoking_, true) || client_.connection().closed()) return;
  client_.Persistent().RevokeInBackground(lease_.id, {});
}

}  // namespace muster::recipes
