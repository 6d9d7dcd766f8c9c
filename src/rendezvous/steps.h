// Helps one call make several requests.
#pragma once

#include <algorithm>
#include <memory>
#include <utility>

#include "base/worker.h"
#include "store/client.h"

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

// Passes on an error as it is, and a result as `map` makes it, which may be an error too.
template <class From, class To, class Map>
Done<From> Mapping(absl::AnyInvocable<void(absl::StatusOr<To>) &&> done, Map map) {
  return [done = std::move(done), map = std::move(map)](absl::StatusOr<From> result) mutable {
    if (!result.ok()) return std::move(done)(result.status());
    std::move(done)(map(*std::move(result)));
  };
}

// Does slow `work` on another thread, so that no heartbeat waits for it, and completes on the loop.
template <class T, class Work>
core::Pending OffLoop(core::Loop& loop, Work work, Done<T> done) {
  if (loop.manual()) return Answer(loop, std::move(done), work());  // No time passes there.
  const auto waiting = std::make_shared<Done<T>>(std::move(done));
  core::Pending aside = core::RunAside<T>(
      "muster-records", std::move(work), [&loop, waiting](absl::StatusOr<T> result) {
        loop.Post([waiting, result = std::move(result)]() mutable {
          if (*waiting) std::exchange(*waiting, nullptr)(std::move(result));
        });
      });
  return core::Pending([waiting, aside = std::move(aside)] { *waiting = nullptr; });
}

}  // namespace muster::rendezvous
