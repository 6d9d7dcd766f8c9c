// What all the copies and views of a Store share: a loop, a back end and the callback threads.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "base/listeners.h"
#include "base/log.h"
#include "base/worker.h"
#include "io/loop.h"
#include "muster/store.h"
#include "store/backend.h"
#include "store/kept_leases.h"

namespace muster {
struct Counters;
}  // namespace muster

namespace muster::core {

class Connection {
 public:
  // Several connections may share a loop. The last owner must not let go while on the loop.
  static std::shared_ptr<Connection> Create(std::shared_ptr<Loop> loop,
                                            std::unique_ptr<Backend> backend);
  ~Connection();

  // From any thread.
  Loop& loop() const { return *loop_; }
  const std::shared_ptr<Loop>& shared_loop() const { return loop_; }
  Worker& callbacks() { return callbacks_; }  // Runs users' callbacks.
  Worker& notifier() { return notifier_; }    // Signals stop tokens, which no callback may delay.
  // True in a child process, where the threads are gone and the locks may be held for good. Check
  // it before touching the loop: fail with ForkedError, and leak instead of destroying.
  bool forked() const;

  // Off the loop.
  void Close();

  // On the loop. The back end is there until the connection is destroyed.
  Backend& backend() const { return *backend_; }
  bool closed() const { return closed_; }
  // What calls fail with once it is closed. One whose loop has no thread is closed from the start.
  absl::Status WhyClosed() const;
  ConnectionState state() const;
  LogThrottle& retry_log() { return retry_log_; }
  Counters& counters() { return *counters_; }
  KeptLeases& kept_leases() { return kept_leases_; }

  // Runs `task` when the connection closes, or soon if it already has.
  Pending OnClose(Task task);
  // Calls `handler` whenever the phase or the endpoint changes.
  Pending OnStateChange(absl::AnyInvocable<void(const ConnectionState&)> handler);
  // For the back end to call. It is cheap when nothing changed.
  void StateChanged();

  // Starts and keeps an activity that nobody else owns. Its callback calls `release`, last.
  void Adopt(absl::FunctionRef<Pending(Task release)> start);

 private:
  Connection(std::shared_ptr<Loop> loop, std::unique_ptr<Backend> backend);
  void EndCalls();
  void OnNoThread();

  const pid_t pid_;
  Worker callbacks_{"muster-callback", [this] { OnNoThread(); }};
  Worker notifier_{"muster-notify", [this] { OnNoThread(); }};
  std::shared_ptr<Loop> loop_;
  const std::unique_ptr<Counters> counters_;
  std::unique_ptr<Backend> backend_;
  bool closed_ = false;
  bool tidied_ = false;
  std::optional<bool> connected_;  // Unset until it first was.
  Listeners<> close_listeners_;
  Listeners<const ConnectionState&> state_listeners_;
  ConnectionState announced_;
  Pending announcement_;
  LogThrottle retry_log_;
  KeptLeases kept_leases_;
  Pending thread_retry_;
  std::map<std::uint64_t, Pending> adopted_;
  std::uint64_t adoptions_ = 0;
};

}  // namespace muster::core
