#include "rendezvous/shared_keys.h"

#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "rendezvous/steps.h"
#include "store/await.h"

namespace muster::rendezvous {
namespace {

std::string UserKey(const Seat& seat, std::string_view key) {
  return DataPrefix(seat.generation()) + "k/" + std::string(key);
}

class KeyWait {
 public:
  KeyWait(SeatPtr seat, std::string key, const CallOptions& call, Done<KeyValue> done)
      : seat_(std::move(seat)), key_(std::move(key)), done_(std::move(done)) {
    interrupt_ = core::OnInterrupt(seat_->client.connection(), call,
                                   [this](const absl::Status& why) { Finish(why); });
    if (seat_->change) {
      LookOnceMore();
      return;
    }
    end_ = seat_->ended.Add([this] { LookOnceMore(); });
    step_ = seat_->client.Watch(
        KeyRange::Key(key_), std::nullopt,
        [this](absl::StatusOr<WatchUpdate> update) { OnUpdate(std::move(update)); });
  }

 private:
  void OnUpdate(absl::StatusOr<WatchUpdate> update) {
    if (!update.ok()) return Finish(update.status());
    if (update->store_reset) return step_.Cancel();  // The round is about to end.
    if (update->snapshot && !update->snapshot->empty()) return Finish(update->snapshot->at(0));
    for (Event& event : update->events) {
      if (event.type == Event::Type::kPut) return Finish(std::move(event.kv));
    }
  }

  // The key may have been set just before the end, by a peer that then left.
  void LookOnceMore() {
    if (seat_->void_keys()) return Finish(seat_->Over());
    step_ = seat_->client.Persistent().Get(key_, {.timeout = kCleanupTimeout},
                                           [this](absl::StatusOr<GetResult> got) {
                                             if (got.ok() && got->kv)
                                               return Finish(*std::move(got->kv));
                                             Finish(seat_->Over());
                                           });
  }

  void Finish(absl::StatusOr<KeyValue> result) {
    interrupt_.Cancel();
    end_.Cancel();
    step_ = Answer(seat_->client.loop(), std::move(done_), std::move(result));
  }

  SeatPtr seat_;
  std::string key_;
  Done<KeyValue> done_;
  core::Pending interrupt_;
  core::Pending end_;
  core::Pending step_;
};

}  // namespace

core::Pending SetKey(const SeatPtr& seat, std::string_view key, std::string_view value,
                     const CallOptions& call, Acknowledge done) {
  // A repeated put could undo a later one, so this is sent as the application's own writes are.
  return PutFenced(seat, UserKey(*seat, key), value, std::nullopt, call, std::move(done));
}

core::Pending GetKey(const SeatPtr& seat, std::string_view key, const CallOptions& call,
                     Done<std::optional<std::string>> done) {
  if (seat->void_keys()) return Answer(seat->client.loop(), std::move(done), seat->Over());
  const Op read = Op::Read(KeyRange::Key(UserKey(*seat, key)));
  return seat->client.Commit(
      {.when = seat->Fence(), .then = {read}, .otherwise = {read}}, Delivery::kAtLeastOnce, call,
      [seat, done = std::move(done)](absl::StatusOr<TxnResult> result) mutable {
        if (!result.ok()) return std::move(done)(result.status());
        std::vector<KeyValue>& kvs = result->results[0].kvs;
        if (!kvs.empty()) return std::move(done)(std::optional(std::move(kvs[0].value)));
        if (!result->succeeded) return std::move(done)(seat->Over());
        std::move(done)(std::optional<std::string>());
      },
      "Get");
}

core::Pending WaitForKey(const SeatPtr& seat, std::string_view key, const CallOptions& call,
                         Done<std::string> done) {
  auto give_value = [context = "waiting for the key " + core::Quote(key),
                     done = std::move(done)](absl::StatusOr<KeyValue> kv) mutable {
    if (!kv.ok()) return std::move(done)(core::WithContext(kv.status(), context));
    std::move(done)(std::move(kv->value));
  };
  return WaitForJobKey(seat, UserKey(*seat, key), call, std::move(give_value));
}

core::Pending WaitForJobKey(const SeatPtr& seat, std::string key, const CallOptions& call,
                            Done<KeyValue> done) {
  return Owning(std::make_unique<KeyWait>(seat, std::move(key), call, std::move(done)));
}

}  // namespace muster::rendezvous
