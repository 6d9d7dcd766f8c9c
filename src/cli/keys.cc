// get, put, del and cas.
#include "base/text.h"
#include "cli/command.h"
#include "cli/exit_code.h"
#include "cli/json.h"
#include "cli/output.h"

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

absl::StatusOr<std::string> TextOrStdin(const Invocation& invocation, std::string_view name) {
  std::string text = invocation.arguments().Text(name);
  if (text == "-") return ReadStdin(invocation.max_request_bytes());
  return text;
}

absl::StatusOr<int> Put(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const absl::StatusOr<std::string> value = TextOrStdin(invocation, "VALUE");
  if (!value.ok()) return value.status();
  const auto store = invocation.OpenStore();
  if (!store.ok()) return store.status();
  const auto put = store->Put(arguments.Text("KEY"), *value, {.call = invocation.call()});
  if (!put.ok()) return put.status();
  return kExitDone;
}

// An unset shell variable leaves a prefix of nothing, or of slashes alone.
absl::StatusOr<KeyRange> RangeToDelete(const Arguments& arguments) {
  const std::optional<std::string> key = arguments.Find("[KEY]");
  const bool prefix = arguments.Flag("prefix"), all = arguments.Flag("all");
  if (!key && all) return KeyRange::Prefix("");
  if (!key) return absl::InvalidArgumentError("KEY is missing; to delete every key, give --all");
  if (all && !prefix) return absl::InvalidArgumentError("--all takes a KEY only with --prefix");
  if (prefix && !all && key->find_first_not_of('/') == std::string::npos) {
    return absl::InvalidArgumentError("the prefix " + core::Quote(*key) +
                                      " can match every key, those of running jobs and held locks "
                                      "too; if you mean that, add --all");
  }
  return prefix ? KeyRange::Prefix(*key) : KeyRange::Key(*key);
}

absl::StatusOr<int> Del(Invocation& invocation) {
  const absl::StatusOr<KeyRange> range = RangeToDelete(invocation.arguments());
  if (!range.ok()) return range.status();
  const auto store = invocation.OpenStore();
  if (!store.ok()) return store.status();
  const auto del = store->DeleteRange(*range, {.call = invocation.call()});
  if (!del.ok()) return del.status();
  if (del->details_lost) {
    Tell("the delete was applied, but the number of keys that it removed is lost");
    return kExitOutcomeUnknown;
  }
  return Print(std::to_string(del->deleted) + "\n");
}

absl::StatusOr<int> Cas(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const std::optional<std::string> expected = arguments.Find("expect");
  if (expected.has_value() == arguments.Flag("absent")) {
    return absl::InvalidArgumentError("give one of --expect OLD and --absent");
  }
  const absl::StatusOr<std::string> value = TextOrStdin(invocation, "NEW");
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

}  // namespace

Command GetCommand() {
  return {
      .name = "get",
      .summary = "Print a key's value",
      .arguments = {"KEY"},
      .options = {{"prefix", "", "Every key that begins with KEY, in key order"},
                  {"json", "", R"(Print [{"key","value","revision"}])"}},
      .details = "Exits with 1 if the key is absent. A prefix that matches nothing is no error.",
      .run = Get};
}

Command PutCommand() {
  return {.name = "put",
          .summary = "Set a key's value, exactly once",
          .arguments = {"KEY", "VALUE"},
          .details = "A VALUE of - is read from stdin. Put -- before one that begins with a dash.",
          .run = Put};
}

Command DelCommand() {
  return {.name = "del",
          .summary = "Delete keys, and print how many there were",
          .arguments = {"[KEY]"},
          .options = {{"prefix", "", "Every key that begins with KEY"},
                      {"all", "", "Every key, in the URL's directory if it has one"}},
          .details = "A prefix that is empty, or only slashes, needs --all.",
          .run = Del};
}

Command CasCommand() {
  return {.name = "cas",
          .summary = "Set a key's value if it holds what is expected",
          .arguments = {"KEY", "NEW"},
          .options = {{"expect", "OLD", "Swap if the key holds OLD"},
                      {"absent", "", "Swap if there is no such key"}},
          .details =
              "Needs one of --expect and --absent. Exits with 1 if the swap is refused.\n"
              "A NEW of - is read from stdin.",
          .run = Cas};
}

}  // namespace muster::cli
