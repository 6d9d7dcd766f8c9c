#include "rendezvous/shared_keys.h"

#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/requests.h"
#include "rendezvous/steps.h"
#include "store/await.h"

namespace muster::rendezvous {
namespace {

std::string UserKey(const RoundContext& round, std::string_view key) {
  return DataPrefix(round.generation()) + "k/" + std::string(key);
}

class KeyWait {
 public:
  KeyWait(RoundPtr round, std::string key, const CallOptions& call, Done<KeyValue> done)
      : round_(std::move(round)), key_(std::move(key)), done_(std::move(done)) {
    interrupt_ = core::OnInterrupt(round_->client.connection(), call,
                                   [this](const absl::Status& why) { Finish(why); });
    if (round_->change) {
      LookOnceMore();
      return;
    }
    end_ = round_->ended.Add([this] { LookOnceMore(); });
    step_ = round_->client.Watch(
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
    if (round_->void_keys()) return Finish(round_->Over());
    step_ = round_->client.Persistent().Get(key_, {.timeout = kCleanupTimeout},
                                            [this](absl::StatusOr<GetResult> got) {
                                              if (got.ok() && got->kv)
                                                return Finish(*std::move(got->kv));
                                              Finish(round_->Over());
                                            });
  }

  void Finish(absl::StatusOr<KeyValue> result) {
    if (result.ok() && round_->IsForeign(*result)) result = round_->Over();
    interrupt_.Cancel();
    end_.Cancel();
    step_ = Answer(round_->client.loop(), std::move(done_), std::move(result));
  }

  RoundPtr round_;
  std::string key_;
  Done<KeyValue> done_;
  core::Pending interrupt_;
  core::Pending end_;
  core::Pending step_;
};

}  // namespace

core::Pending SetKey(const RoundPtr& round, std::string_view key, std::string_view value,
                     const CallOptions& call, Acknowledge done) {
  return PutFenced(round, UserKey(*round, key), value, call, std::move(done));
}

core::Pending GetKey(const RoundPtr& round, std::string_view key, const CallOptions& call,
                     Done<std::optional<std::string>> done) {
  if (round->void_keys()) return Answer(round->client.loop(), std::move(done), round->Over());
  const Op read = ReadKey(UserKey(*round, key));
  const auto value = [round](TxnResult result) -> absl::StatusOr<std::optional<std::string>> {
    std::vector<KeyValue>& kvs = result.results[0].kvs;
    if (!kvs.empty() && !round->IsForeign(kvs[0])) return std::move(kvs[0].value);
    if (!result.succeeded) return round->Over();
    return std::nullopt;
  };
  return Send(round->client, round->Fenced({.then = {read}, .otherwise = {read}}), call,
              Mapping<TxnResult>(std::move(done), value));
}

core::Pending WaitForKey(const RoundPtr& round, std::string_view key, const CallOptions& call,
                         Done<std::string> done) {
  auto give_value = [context = "waiting for the key " + core::Quote(key),
                     done = std::move(done)](absl::StatusOr<KeyValue> kv) mutable {
    if (!kv.ok()) return std::move(done)(core::WithContext(kv.status(), context));
    std::move(done)(std::move(kv->value));
  };
  return WaitForJobKey(round, UserKey(*round, key), call, std::move(give_value));
}

core::Pending WaitForJobKey(const RoundPtr& round, std::string key, const CallOptions& call,
                            Done<KeyValue> done) {
  return Owning(std::make_unique<KeyWait>(round, std::move(key), call, std::move(done)));
}

}  // namespace muster::rendezvous
