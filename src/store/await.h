// Between callers' threads and the loop.
#pragma once

#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "base/status.h"
#include "io/loop.h"
#include "store/connection.h"

namespace muster::core {

// Calls `handler` once: with DeadlineExceeded when `call.timeout`, if set, has passed on the loop's
// clock, or with Cancelled at a stop or when the connection closes. On the loop.
Pending OnInterrupt(Connection& connection, const CallOptions& call, StatusDone handler);

enum class Blocking { kWait, kRequest };  // For the second, see Loop::Request.

// Calls `start(Done<T>) -> Pending` on the loop and blocks until that completes, which it must do
// by its deadline, at a stop and when the connection closes. Off the loop.
template <class T, class Start>
absl::StatusOr<T> Await(Connection& connection, Start&& start, Blocking kind = Blocking::kWait) {
  if (connection.forked()) return ForkedError();
  struct Waiter {
    Latch done;
    absl::StatusOr<T> result;
    Pending pending;
  };
  const auto waiter = std::make_shared<Waiter>();
  Loop& loop = connection.loop();
  const auto begin = [&] {
    ++loop.parked_calls();
    waiter->pending = start(Done<T>([waiter, &loop](absl::StatusOr<T> result) {
      --loop.parked_calls();
      // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): Cancel may destroy `waiter`.
      const std::shared_ptr<Waiter> self = waiter;
      self->pending.Cancel();
      self->result = std::move(result);
      self->done.Open();
    }));
  };
  if (kind == Blocking::kRequest) {
    loop.Request(begin, waiter->done);
  } else {
    loop.Run(begin);
    waiter->done.Wait();
  }
  return std::move(waiter->result);
}

// Starts the same way, without blocking: `done` is a user's, and runs on the callback thread.
template <class T, class Start>
void Launch(Connection& connection, Start&& start, Done<T> done) {
  if (!done) done = [](const absl::StatusOr<T>& /*ignored*/) {};
  // No other thread exists in a forked child, so there the callback has to run inline.
  if (connection.forked()) return std::move(done)(ForkedError());
  connection.loop().Run([&] {
    connection.Adopt([&](Task release) {
      return start(Done<T>([&connection, release = std::move(release),
                            done = std::move(done)](absl::StatusOr<T> result) mutable {
        connection.callbacks().Post([done = std::move(done), result = std::move(result)]() mutable {
          std::move(done)(std::move(result));
        });
        std::exchange(release, nullptr)();
      }));
    });
  });
}

// Adapts a user's StatusDone for Launch.
inline Done<Nothing> IgnoringValue(StatusDone done) {
  if (!done) return nullptr;
  return [done = std::move(done)](const absl::StatusOr<Nothing>& result) mutable {
    std::move(done)(result.status());
  };
}

// Builds a public object's Impl, which holds a Store and state that lives on the loop. When the
// last owner lets go, off the loop, `Impl::Shutdown()` runs on the loop to cancel its Pendings, and
// then the Impl is destroyed off it. In a forked child it is leaked.
template <class Impl, class... Args>
std::shared_ptr<Impl> MakeOnLoop(Connection& connection, Args&&... args) {
  return std::shared_ptr<Impl>(new Impl(std::forward<Args>(args)...), [&connection](Impl* impl) {
    if (connection.forked()) return;
    connection.loop().Run([impl] { impl->Shutdown(); });
    delete impl;
  });
}

}  // namespace muster::core
