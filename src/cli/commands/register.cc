#include "base/status.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/lease_ttl.h"
#include "cli/signals.h"
#include "muster/registry.h"

namespace muster::cli {
namespace {

absl::StatusOr<int> Register(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const auto ttl = LeaseTtl(arguments, RegisterOptions{}.ttl);
  if (!ttl.ok()) return ttl.status();
  if (absl::Status clean = core::CheckNothingStray(arguments.Text("id")); !clean.ok()) {
    return core::WithContext(clean, "--id");
  }
  const auto store = invocation.OpenSharedStore();
  if (!store.ok()) return store.status();
  const auto registry = Registry::Create(*store, arguments.Text("SERVICE"));
  if (!registry.ok()) return registry.status();
  auto registration =
      registry->Register(arguments.Text("HOST:PORT"),
                         {.id = arguments.Find("id"), .ttl = *ttl, .call = invocation.call()});
  if (!registration.ok()) return registration.status();

  WaitForSignal(kForever);
  if (const absl::Status closed = registration->Close({.timeout = kLongestGoodbye}); !closed.ok()) {
    Tell("the entry stays until its TTL is over: " + core::MessageOf(closed));
  }
  return kExitSignalBase + StopSignal();
}

const Registered kRegister(
    {.name = "register",
     .summary = "List an address under a service until this command is ended",
     .arguments = {"SERVICE", "HOST:PORT"},
     .options = {{"id", "ID", "The instance's id (default: its address)"},
                 {"ttl", "D", "How long it stays listed if this is killed (default: 10s)"}},
     .details =
         "The entry is written again whenever it disappears, and removed on SIGINT, SIGTERM\n"
         "or SIGHUP. --timeout bounds the first write only.",
     .run = Register});

}  // namespace
}  // namespace muster::cli
