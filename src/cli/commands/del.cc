#include "base/text.h"
#include "cli/command.h"

namespace muster::cli {
namespace {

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

const Registered kDel({.name = "del",
                       .summary = "Delete keys, and print how many there were",
                       .arguments = {"[KEY]"},
                       .options = {{"prefix", "", "Every key that begins with KEY"},
                                   {"all", "", "Every key, in the URL's directory if it has one"}},
                       .details = "A prefix that is empty, or only slashes, needs --all.",
                       .run = Del});

}  // namespace
}  // namespace muster::cli
