#include "base/text.h"
#include "cli/command.h"

namespace muster::cli {
namespace {

KeyRange RangeOf(const Arguments& arguments) {
  const std::string key = arguments.Text("KEY");
  return arguments.Flag("prefix") ? KeyRange::Prefix(key) : KeyRange::Key(key);
}

std::string AsJson(const std::vector<KeyValue>& kvs) {
  Json list = Json::Array();
  for (const KeyValue& kv : kvs) {
    Json item = Json::Object();
    item.Set("key", kv.key).Set("value", kv.value).Set("revision", kv.mod_revision);
    item.Set("create_revision", kv.create_revision).Set("version", kv.version);
    list.Append(std::move(item));
  }
  return list.Line();
}

std::string AsLines(const std::vector<KeyValue>& kvs) {
  std::string lines;
  for (const KeyValue& kv : kvs) lines.append(kv.value).append("\n");
  return lines;
}

absl::StatusOr<int> Get(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const auto store = invocation.OpenStore();
  if (!store.ok()) return store.status();
  const auto list = store->List(RangeOf(arguments), {.call = invocation.call()});
  if (!list.ok()) return list.status();
  auto printed = Print(arguments.Flag("json") ? AsJson(list->kvs) : AsLines(list->kvs));
  if (!printed.ok() || arguments.Flag("prefix") || !list->kvs.empty()) return printed;
  Tell("there is no key " + core::Quote(arguments.Text("KEY")));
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
