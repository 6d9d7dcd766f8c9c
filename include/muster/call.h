// How long a call may take, and how it is retried.
#pragma once

#include <chrono>
#include <optional>
#include <stop_token>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "muster/language.h"

namespace muster {

// Measured on the steady clock.
using Duration = std::chrono::milliseconds;

// As a timeout: no limit.
inline constexpr Duration kForever = Duration::max();

// What to do with a write whose reply was lost.
enum class Delivery {
  kExactlyOnce,  // Find out whether it applied; then give the true answer, or send it again.
  kAtLeastOnce,  // Send it again. It may apply twice, and the answer describes the last attempt.
  kAtMostOnce,   // Fail with IsOutcomeUnknown.
};

struct RetryPolicy {
  Duration initial_backoff{50};
  Duration max_backoff{2'000};
  double multiplier = 2.0;
  double jitter = 0.5;  // Each pause is shortened by a random share, up to this one.
  // A ceiling: a silent member is left much sooner. Watches, heartbeats, and a wait's requests
  // after its first allow at least the default.
  Duration attempt_timeout{5'000};
  Duration total_timeout{60'000};
  int max_attempts = 0;  // 0: limited by time alone.
  Delivery delivery = Delivery::kExactlyOnce;

  // Up to `attempts` tries, `pause` apart, however long that takes. With fewer than one, calls fail
  // with InvalidArgument.
  static RetryPolicy Fixed(int attempts, Duration pause);
};

struct CallOptions {
  // For the whole call. Unset, a request has the policy's total_timeout, and a wait has no limit.
  // The waits are the calls named Wait..., SyncPeers, Finish, Barrier, AllGather, Acquire,
  // Campaign, Claim, Next, Drain, JobStore::Close, and Container's Stop and Kill. Zero is no poll:
  // a call that needs the store fails without asking it.
  std::optional<Duration> timeout{};
  // Ends attempts, pauses and waits with Cancelled. It never undoes a write.
  std::stop_token stop{};
  // Replaces the store's whole policy for this call. A wait uses it for its first request only,
  // but SyncPeers, Barrier and AllGather take their pauses from it whenever they announce the node.
  std::optional<RetryPolicy> retry{};
};

// The completion of an asynchronous call. It runs exactly once, also after a stop or Close.
//
// All of a connection's callbacks, those of every Subscribe... call too, run on its callback
// thread: one at a time, never inline and with no lock held. They may make blocking calls, which
// delays other callbacks and nothing else. They must not throw. In a forked child there is no such
// thread: a Done gets FailedPrecondition inline, and a subscription gets that or no call.
template <class T>
using Done = absl::AnyInvocable<void(absl::StatusOr<T>) &&>;
using StatusDone = absl::AnyInvocable<void(absl::Status) &&>;

}  // namespace muster
