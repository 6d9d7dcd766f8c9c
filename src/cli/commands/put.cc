#include "cli/command.h"

namespace muster::cli {
namespace {

absl::StatusOr<int> Put(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const absl::StatusOr<std::string> value = invocation.TextOrStdin("VALUE");
  if (!value.ok()) return value.status();
  const auto store = invocation.OpenStore();
  if (!store.ok()) return store.status();
  const auto put = store->Put(arguments.Text("KEY"), *value, {.call = invocation.call()});
  if (!put.ok()) return put.status();
  return kExitDone;
}

const Registered kPut(
    {.name = "put",
     .summary = "Set a key's value, exactly once",
     .arguments = {"KEY", "VALUE"},
     .details = "A VALUE of - is read from stdin. Put -- before one that begins with a dash.",
     .run = Put});

}  // namespace
}  // namespace muster::cli
