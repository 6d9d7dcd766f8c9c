#include <condition_variable>
#include <limits>
#include <mutex>

#include "base/status.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/exit_code.h"
#include "cli/json.h"
#include "cli/lease_ttl.h"
#include "cli/output.h"
#include "cli/signals.h"
#include "muster/registry.h"

namespace muster::cli {
namespace {

absl::StatusOr<Registry> OpenRegistry(Invocation& invocation) {
  const auto store = invocation.OpenSharedStore();
  if (!store.ok()) return store.status();
  return Registry::Create(*store, invocation.arguments().Text("SERVICE"));
}

void WaitForStop(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait(lock, stop, [] { return false; });
}

absl::StatusOr<int> Register(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const auto ttl = LeaseTtl(arguments, RegisterOptions{}.ttl);
  if (!ttl.ok()) return ttl.status();
  if (absl::Status clean = core::CheckNothingStray(arguments.Text("id")); !clean.ok()) {
    return core::WithContext(clean, "--id");
  }
  const auto registry = OpenRegistry(invocation);
  if (!registry.ok()) return registry.status();
  auto registration =
      registry->Register(arguments.Text("HOST:PORT"),
                         {.id = arguments.Find("id"), .ttl = *ttl, .call = invocation.call()});
  if (!registration.ok()) return registration.status();

  WaitForStop(invocation.call().stop);
  if (const absl::Status closed = registration->Close({.timeout = kLongestGoodbye}); !closed.ok()) {
    Tell("the entry stays until its TTL is over: " + core::MessageOf(closed));
  }
  return kExitSignalBase + StopSignal();
}

std::string AsJson(const std::vector<ServiceInstance>& instances) {
  Json list = Json::Array();
  for (const ServiceInstance& instance : instances) {
    Json item = Json::Object();
    item.Set("index", instance.index).Set("id", instance.id).Set("address", instance.address);
    list.Append(std::move(item));
  }
  return list.Line();
}

std::string AsText(const std::vector<ServiceInstance>& instances) {
  std::string lines;
  for (const ServiceInstance& instance : instances) {
    lines += std::to_string(instance.index) + "\t" + Printable(instance.id) + "\t";
    lines += instance.address + "\n";
  }
  return lines;
}

absl::StatusOr<int> Discover(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const auto count = arguments.FindInteger("wait", 0, std::numeric_limits<int>::max());
  if (!count.ok()) return count.status();
  const auto registry = OpenRegistry(invocation);
  if (!registry.ok()) return registry.status();
  const auto instances = registry->WaitFor(static_cast<int>(count->value_or(0)), invocation.call());
  if (!instances.ok()) return instances.status();
  return Print(arguments.Flag("json") ? AsJson(*instances) : AsText(*instances));
}

}  // namespace

Command RegisterCommand() {
  return {.name = "register",
          .summary = "List an address under a service until this command is ended",
          .arguments = {"SERVICE", "HOST:PORT"},
          .options = {{"id", "ID", "The instance's id (default: its address)"},
                      {"ttl", "D", "How long it stays listed if this is killed (default: 10s)"}},
          .details =
              "The entry is written again whenever it disappears, and removed on SIGINT, SIGTERM\n"
              "or SIGHUP. --timeout bounds the first write only.",
          .run = Register};
}

Command DiscoverCommand() {
  return {.name = "discover",
          .summary = "Print the instances of a service",
          .arguments = {"SERVICE"},
          .options = {{"wait", "N", "Wait until there are at least N"},
                      {"json", "", "Print a JSON array"}},
          .details = "Prints each instance's index, id and address, with tabs between them.",
          .run = Discover};
}

}  // namespace muster::cli
