#include <algorithm>
#include <chrono>

#include "cli/command.h"

namespace muster::cli {
namespace {

const char* NameOf(Event::Type type) { return type == Event::Type::kPut ? "put" : "delete"; }

std::string AsJson(const WatchUpdate& update) {
  std::string lines;
  if (update.snapshot) {
    Json kvs = Json::Array();
    for (const KeyValue& kv : *update.snapshot) {
      Json item = Json::Object();
      item.Set("key", kv.key).Set("value", kv.value);
      kvs.Append(std::move(item));
    }
    Json line = Json::Object();
    line.Set("type", "snapshot").Set("revision", update.revision).Set("kvs", std::move(kvs));
    if (update.store_reset) line.Set("store_reset", true);
    lines = line.Line();
  }
  for (const Event& event : update.events) {
    Json line = Json::Object();
    line.Set("type", NameOf(event.type)).Set("key", event.kv.key).Set("value", event.kv.value);
    lines += line.Set("revision", event.kv.mod_revision).Line();
  }
  return lines;
}

std::string AsText(const WatchUpdate& update) {
  const auto quoted = [](const std::string& bytes) { return " \"" + Printable(bytes) + '"'; };
  std::string lines;
  if (update.snapshot) {
    lines = std::to_string(update.revision) + " snapshot\n";
    for (const KeyValue& kv : *update.snapshot) {
      lines += " " + quoted(kv.key) + quoted(kv.value) + "\n";
    }
  }
  for (const Event& event : update.events) {
    lines +=
        std::to_string(event.kv.mod_revision) + " " + NameOf(event.type) + quoted(event.kv.key);
    lines += event.type == Event::Type::kPut ? quoted(event.kv.value) + "\n" : "\n";
  }
  return lines;
}

absl::Status Unreachable(const Store& store) {
  const std::string detail = store.state().detail;
  return absl::UnavailableError("timed out without an answer from the store" +
                                (detail.empty() ? "" : ": " + detail));
}

absl::StatusOr<int> Watch(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const auto store = invocation.OpenStore();
  if (!store.ok()) return store.status();
  const std::string key = arguments.Text("KEY");
  const auto start = std::chrono::steady_clock::now();
  const auto time_left = [&] {
    const auto spent = std::chrono::steady_clock::now() - start;
    return invocation.call().timeout.value_or(kForever) - std::chrono::floor<Duration>(spent);
  };

  Watcher watcher =
      store->Watch(arguments.Flag("prefix") ? KeyRange::Prefix(key) : KeyRange::Key(key));
  // The first snapshot is waited for as a request is. After that, outages are sat out.
  CallOptions call = invocation.call();
  call.timeout = call.timeout.value_or(RetryPolicy{}.total_timeout);
  absl::StatusOr<WatchUpdate> update = watcher.Next(call);
  if (absl::IsDeadlineExceeded(update.status())) return Unreachable(*store);
  for (;;) {
    if (update.ok()) {
      auto printed = Print(arguments.Flag("json") ? AsJson(*update) : AsText(*update));
      if (!printed.ok()) return printed;
    } else if (!absl::IsDeadlineExceeded(update.status())) {
      return update.status();
    } else if (absl::Status output = CheckStdout(); !output.ok()) {
      return output;
    }
    if (time_left() <= Duration::zero()) break;
    // Short waits, so that `muster watch | head -1` ends even if the key never changes again.
    call.timeout = std::clamp(time_left(), Duration{1}, Duration{500});
    update = watcher.Next(call);
  }
  if (store->state().phase != ConnectionState::Phase::kConnected) return Unreachable(*store);
  return kExitDone;
}

const Registered kWatch(
    {.name = "watch",
     .summary = "Print a key's value, and then each change to it",
     .arguments = {"KEY"},
     .options = {{"prefix", "", "Every key that begins with KEY"},
                 {"json", "", "Print a JSON object on each line"}},
     .details = "Starts with a snapshot, and prints another wherever the store has lost history.\n"
                "Runs until it is interrupted, or for --timeout.",
     .run = Watch});

}  // namespace
}  // namespace muster::cli
