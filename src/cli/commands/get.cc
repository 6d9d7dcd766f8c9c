#include <utility>

#include "base/text.h"
#include "cli/command.h"

namespace muster::cli {
namespace {

constexpr std::size_t kPrintBytes = std::size_t{64} << 10;

std::string AsJson(const KeyValue& kv) {
  Json item = Json::Object();
  item.Set("key", kv.key).Set("value", kv.value).Set("revision", kv.mod_revision);
  std::string line =
      item.Set("create_revision", kv.create_revision).Set("version", kv.version).Line();
  line.pop_back();
  return line;
}

// It prints as it reads, so that a prefix of any size fits in memory.
absl::StatusOr<int> Get(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const auto store = invocation.OpenStore();
  if (!store.ok()) return store.status();
  const std::string key = arguments.Text("KEY");
  const bool prefix = arguments.Flag("prefix"), json = arguments.Flag("json");
  std::string text = json ? "[" : "";
  bool found = false;
  absl::StatusOr<int> printed = kExitDone;
  const auto print = [&](const KeyValue& kv) {
    if (std::exchange(found, true) && json) text += ',';
    json ? text.append(AsJson(kv)) : text.append(kv.value).append("\n");
    if (text.size() >= kPrintBytes) printed = Print(std::exchange(text, {}));
    return printed.ok();
  };
  const auto scanned = store->Scan(prefix ? KeyRange::Prefix(key) : KeyRange::Key(key), print,
                                   {.call = invocation.call()});
  if (!scanned.ok()) return scanned.status();
  if (printed.ok()) printed = Print(json ? text + "]\n" : text);
  if (!printed.ok() || prefix || found) return printed;
  Tell("there is no key " + core::Quote(key));
  return kExitNo;
}

const Registered kGet(
    {.name = "get",
     .summary = "Print a key's value",
     .arguments = {"KEY"},
     .options = {{"prefix", "", "Every key that begins with KEY, in key order"},
                 {"json", "", R"(Print [{"key","value","revision"}])"}},
     .details = "Exits with 1 if the key is absent. A prefix that matches nothing is no error.",
     .run = Get});

}  // namespace
}  // namespace muster::cli
