// What the holder of a lock, a leadership or a server's index has in hand.
#pragma once

#include <chrono>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "muster/session.h"
#include "muster/store.h"

namespace muster {
namespace recipes {
class HoldState;
}  // namespace recipes

struct HoldOptions {
  std::chrono::seconds ttl{10};  // How long a holder that died stays in the way.
  // The first request fails as any does. After it, a wait sits out outages until the timeout.
  CallOptions call{};
  // For a lock or an election: put the key on this session's lease, not on one of its own. The
  // session must be of the same connection. When it is lost or destroyed, the hold is lost, and a
  // wait fails with IsLeaseLost. The pointer is used only during the call.
  const Session* session = nullptr;
};

// A key on a lease, which is kept alive and watched. Thread-safe.
//
//   kAlive <--> kInDoubt      the lease may have run out, so somebody else may be the holder
//      \          /
//         kLost               the lease or the key is gone, or it was released; final
class Hold {
 public:
  using State = Session::State;

  Hold(Hold&& other) noexcept;
  Hold& operator=(Hold&& other) noexcept;
  // Releases in the background. If the connection closes first, the key stays for up to a TTL.
  // Not virtual: move a Leadership or an IndexClaim into a Hold, and never delete one as a Hold*.
  ~Hold();

  std::string key() const;
  // Other keys that are put on this lease go when the hold does, unless it is a session's.
  Lease lease() const;

  // Holds only while the key does. In a transaction on the same view, it keeps out the writes of a
  // holder that has not yet heard of its loss.
  Condition fence() const;
  // Larger for each later holder, unless the store is reset: for fencing what is outside the store.
  Revision fencing_token() const;

  State state() const;
  // OK until the hold is lost. Then what was noticed first: Aborted if the key was deleted or
  // replaced, IsLeaseLost, IsStoreReset, or Cancelled after Release or Store::Close.
  absl::Status why_lost() const;
  // Stopped when the hold is lost; pass it as CallOptions::stop. While the store is out of reach
  // the hold is only in doubt and this is not stopped, although another may be the holder: guard
  // writes with fence(), and pause other work at kInDoubt. A std::stop_callback on it must not
  // block.
  std::stop_token lost() const;
  // Calls back with the present state, and then with each change. See Done for the thread.
  Subscription Subscribe(absl::AnyInvocable<void(State)> callback) const;
  // Calls back with the time before which the lease cannot run out, and again after each refresh.
  // Work that cannot be fenced has to stand still by then.
  Subscription SubscribeToLeaseDeadline(
      absl::AnyInvocable<void(std::chrono::steady_clock::time_point)> callback) const;

  // Removes the key; one that is already gone is not an error. The hold is lost even if this
  // fails, and the removal then goes on in the background.
  absl::Status Release(const CallOptions& options = {});

 private:
  friend class IndexClaim;
  friend class Leadership;
  friend class recipes::HoldState;
  explicit Hold(std::shared_ptr<recipes::HoldState> state);

  std::shared_ptr<recipes::HoldState> state_;
};

}  // namespace muster
