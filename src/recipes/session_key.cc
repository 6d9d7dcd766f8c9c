#include "recipes/session_key.h"

#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "store/await.h"
#include "store/connection.h"

namespace muster::recipes {

SessionKey::SessionKey(const core::Client& client, std::shared_ptr<core::SharedLease> session)
    : client_(client.Persistent()),
      session_(std::move(session)),
      name_(absl::StrCat(absl::Hex(static_cast<std::int64_t>(session_->lease().id)),
                         absl::Hex(client.loop().Random(), absl::kZeroPad16))) {}

core::Pending SessionKey::Create(Txn txn, Done<TxnResult> done) {
  creating_ = true;
  request_ = client_.Commit(std::move(txn), Delivery::kExactlyOnce, {},
                            [this](const absl::StatusOr<TxnResult>& result) {
                              creating_ = false;
                              may_appear_ = IsOutcomeUnknown(result.status());
                              removing_ ? Delete() : created_.NotifyOnce(result);
                            });
  return created_.Add([done = std::move(done)](const absl::StatusOr<TxnResult>& result) mutable {
    std::move(done)(result);
  });
}

void SessionKey::Remove() {
  if (std::exchange(removing_, true)) return;
  if (client_.connection().closed()) {
    removal_ = core::ClosedError();
    return request_.Cancel();
  }
  client_.connection().Adopt([this](core::Task release) {
    release_ = std::move(release);
    return core::Pending([self = shared_from_this()] {});
  });
  if (!creating_) Delete();
}

void SessionKey::Delete() {
  watch_.reset();
  request_ = client_.Commit(
      {.then = {Op::Delete(KeyRange::Key(name_))}}, Delivery::kAtLeastOnce, {},
      [this](const absl::StatusOr<TxnResult>& result) {
        const auto self = shared_from_this();
        may_appear_ &= result.ok() && result->results.front().deleted == 0;
        removal_ = result.status();
        may_appear_ ? WatchForLateWrite() : Finish();
        removed_.NotifyOnce(result.status());
      },
      "Release");
}

// Otherwise it would stand in the queue, with no holder, for as long as the session lasts.
void SessionKey::WatchForLateWrite() {
  if (session_->state() == Session::State::kLost) return Finish();
  session_end_ = session_->OnChange([this](Session::State state) {
    if (state == Session::State::kLost && watch_) Finish();
  });
  watch_.emplace(client_, KeyRange::Key(name_), [this](const absl::Status& status) {
    if (!status.ok()) return Finish();
    if (watch_->keys().empty()) return;
    may_appear_ = false;
    Delete();
  });
}

void SessionKey::Finish() {
  watch_.reset();
  session_end_.Cancel();
  std::exchange(release_, nullptr)();
}

core::Pending SessionKey::AwaitRemoval(const CallOptions& call, Done<core::Nothing> done) {
  const auto finish =
      [done = std::make_shared<Done<core::Nothing>>(std::move(done))](const absl::Status& status) {
        if (auto first = std::exchange(*done, nullptr)) {
          status.ok() ? std::move(first)(core::Nothing{}) : std::move(first)(status);
        }
      };
  if (removal_) return client_.loop().Soon([finish, status = *removal_] { finish(status); });
  core::Pending limit = core::OnInterrupt(
      client_.connection(), call,
      [finish, key = core::Quote(client_.view().ToStore(name_))](absl::Status why) {
        if (absl::IsDeadlineExceeded(why)) why = core::MarkUnreachable(std::move(why));
        finish(core::MarkOutcomeUnknown(core::WithContext(why, "Release of " + key)));
      });
  return core::Pending([limit = std::move(limit), removed = removed_.Add(finish)] {});
}

}  // namespace muster::recipes
