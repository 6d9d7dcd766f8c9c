#include "base/text.h"
#include "cli/command.h"

namespace muster::cli {
namespace {

absl::StatusOr<int> Cas(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const std::optional<std::string> expected = arguments.Find("expect");
  if (expected.has_value() == arguments.Flag("absent")) {
    return absl::InvalidArgumentError("give one of --expect OLD and --absent");
  }
  const absl::StatusOr<std::string> value = invocation.TextOrStdin("NEW");
  if (!value.ok()) return value.status();
  const auto store = invocation.OpenStore();
  if (!store.ok()) return store.status();
  const std::string key = arguments.Text("KEY");
  const auto cas = store->CompareAndSwap(key, expected, *value, {.call = invocation.call()});
  if (!cas.ok()) return cas.status();
  if (cas->swapped) return kExitDone;
  const bool absent = !cas->current && !cas->details_lost;
  const char* why = !expected ? " exists" : absent ? " is absent" : " holds another value";
  Tell("not swapped: " + core::Quote(key) + why);
  return kExitNo;
}

const Registered kCas(
    {.name = "cas",
     .summary = "Set a key's value if it holds what is expected",
     .arguments = {"KEY", "NEW"},
     .options = {{.name = "expect",
                  .value = "OLD",
                  .help = "Swap if the key holds OLD",
                  .any_value = true},
                 {"absent", "", "Swap if there is no such key"}},
     .details = "Needs one of --expect and --absent. Exits with 1 if the swap is refused.\n"
                "A NEW of - is read from stdin.",
     .run = Cas});

}  // namespace
}  // namespace muster::cli
