// Helps one call make several requests.
#pragma once

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>

#include "io/loop.h"
#include "store/client.h"
#include "store/retry.h"

namespace muster::rendezvous {

// How long a call that has been cut short may still spend on saying why, or on tidying up.
inline constexpr Duration kCleanupTimeout{2'000};

// Keeps `object` until the result is cancelled.
template <class T>
core::Pending Owning(std::unique_ptr<T> object) {
  return core::Pending([object = std::move(object)] {});
}

// `start(step)` puts a request in `step`, whose callback may put the next one there.
template <class Start>
core::Pending InSteps(Start&& start) {
  auto step = std::make_unique<core::Pending>();
  start(*step);
  return Owning(std::move(step));
}

// Completes a call without a request.
template <class T>
core::Pending Answer(core::Loop& loop, Done<T> done,
                     std::type_identity_t<absl::StatusOr<T>> result) {
  return loop.Soon([done = std::move(done), result = std::move(result)]() mutable {
    std::move(done)(std::move(result));
  });
}

// Shares a call's time among its requests.
class Budget {
 public:
  Budget(const core::Client& client, CallOptions call)
      : loop_(&client.loop()),
        call_(std::move(call)),
        end_(core::Later(loop_->Now(), call_.timeout.value_or(
                                           call_.retry.value_or(client.policy()).total_timeout))) {}

  CallOptions Rest() const {
    CallOptions rest = call_;
    rest.timeout = end_ == core::TimePoint::max()
                       ? kForever
                       : std::max(core::Elapsed(loop_->Now(), end_), Duration(1));
    return rest;
  }

 private:
  core::Loop* loop_;
  CallOptions call_;
  core::TimePoint end_;
};

// Its result's `count` is the number of keys.
inline Op CountKeys(std::string_view prefix) {
  return Op::Read(KeyRange::Prefix(prefix), {.count_only = true});
}

inline core::Pending ReadKeys(const core::Client& client, std::vector<Op> reads,
                              const CallOptions& call, Done<TxnResult> done) {
  return client.Commit({.then = std::move(reads)}, Delivery::kAtLeastOnce, call, std::move(done),
                       "Read");
}

}  // namespace muster::rendezvous
