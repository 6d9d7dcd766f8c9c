#include <limits>

#include "cli/command.h"
#include "muster/registry.h"

namespace muster::cli {
namespace {

std::string AsJson(const std::vector<ServiceInstance>& instances) {
  Json list = Json::Array();
  for (const ServiceInstance& instance : instances) {
    Json item = Json::Object();
    item.Set("index", instance.index).Set("id", instance.id).Set("address", instance.address);
    list.Append(item);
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
  const auto store = invocation.OpenSharedStore();
  if (!store.ok()) return store.status();
  const auto registry = Registry::Create(*store, arguments.Text("SERVICE"));
  if (!registry.ok()) return registry.status();
  const auto instances = registry->WaitFor(static_cast<int>(count->value_or(0)), invocation.call());
  if (!instances.ok()) return instances.status();
  return Print(arguments.Flag("json") ? AsJson(*instances) : AsText(*instances));
}

const Registered kDiscover(
    {.name = "discover",
     .summary = "Print the instances of a service",
     .arguments = {"SERVICE"},
     .options = {{"wait", "N", "Wait until there are at least N"},
                 {"json", "", "Print a JSON array"}},
     .details = "Prints each instance's index, id and address, with tabs between them.",
     .run = Discover});

}  // namespace
}  // namespace muster::cli
