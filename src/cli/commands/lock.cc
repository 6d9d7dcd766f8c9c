#include "muster/lock.h"

#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/lease_ttl.h"
#include "cli/locked_program.h"

namespace muster::cli {
namespace {

absl::StatusOr<Hold> TakeLock(Invocation& invocation, std::chrono::seconds ttl) {
  const Arguments& arguments = invocation.arguments();
  const auto store = invocation.OpenSharedStore();
  if (!store.ok()) return store.status();
  const auto lock = Lock::Create(*store, arguments.Text("NAME"));
  if (!lock.ok()) return lock.status();

  HoldOptions options{.ttl = ttl, .call = invocation.call()};
  const bool no_time = options.call.timeout == Duration::zero();
  if (!no_time && !arguments.Flag("try")) return lock->Acquire(options);
  if (no_time) options.call.timeout.reset();
  auto hold = lock->TryAcquire(options);
  if (!hold.ok()) return hold.status();
  if (hold->has_value()) return std::move(**hold);
  return WithExitCode(
      absl::AbortedError("lock " + core::Quote(arguments.Text("NAME")) + " is held"),
      arguments.Flag("try") ? kExitNo : kExitTimedOut);
}

absl::StatusOr<int> RunUnderLock(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const auto ttl = LeaseTtl(arguments, HoldOptions{}.ttl);
  if (!ttl.ok()) return ttl.status();
  const auto max_pause = arguments.FindDuration("max-pause");
  if (!max_pause.ok()) return max_pause.status();
  absl::StatusOr<Hold> hold = TakeLock(invocation, *ttl);
  if (!hold.ok()) return hold.status();

  absl::StatusOr<int> result = RunLockedProgram(
      *hold,
      {.lock_name = arguments.Text("NAME"), .argv = arguments.program, .max_pause = *max_pause});
  if (const absl::Status released = hold->Release({.timeout = kLongestGoodbye}); !released.ok()) {
    Tell("the lock may stay until its TTL is over: " + core::MessageOf(released));
  }
  return result;
}

const Registered kLock(
    {.name = "lock",
     .summary = "Run a program while holding a lock",
     .arguments = {"NAME"},
     .options = {{"try", "", "Exit with 1 instead of waiting if the lock is held"},
                 {"ttl", "D", "How long the lock stays if this is killed (default: 10s)"},
                 {"max-pause", "D", "How long CMD may be suspended (default: 60s)"}},
     .takes_program = true,
     .details =
         "Waits its turn, also among etcdctl's locks, and exits with CMD's code. Signals are\n"
         "passed on. CMD is suspended while the lock is in doubt, and killed if it is lost\n"
         "or this command is killed. --timeout bounds the wait for the lock, not CMD.",
     .run = RunUnderLock});

}  // namespace
}  // namespace muster::cli
