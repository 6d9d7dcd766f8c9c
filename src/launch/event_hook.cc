#include "launch/event_hook.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "launch/joiner.h"
#include "launch/shell_line.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/format/records.h"
#include "rendezvous/job_json.h"

namespace muster::launch {
namespace {

constexpr Duration kCommandLimit{30'000};
constexpr std::size_t kMaxQueued = 256;

KeyRange Timeline() { return KeyRange::Prefix(rendezvous::kLogPrefix); }

}  // namespace

EventHook::EventHook(const Store& store, const LaunchOptions& options)
    : store_(store.WithPrefix(rendezvous::JobPrefix(options.node.job))), options_(options) {}

EventHook::~EventHook() { stop_.request_stop(); }

void EventHook::Start(const std::stop_token& stop) {
  if (options_.event_command.empty()) return;
  // If the store does not answer, neither will it take the node.
  taken_ = store_.CurrentRevision({.timeout = options_.join_timeout, .stop = stop}).value_or(0);
  watch_ = store_.Subscribe(Timeline(), {}, [this](absl::StatusOr<WatchUpdate> update) {
    if (!update.ok()) return;
    if (update->store_reset) {
      const std::lock_guard lock(mutex_);
      taken_ = 0;
    }
    std::vector<KeyValue> entries = update->snapshot.value_or(std::vector<KeyValue>());
    for (Event& event : update->events) {
      if (event.type == Event::Type::kPut) entries.push_back(std::move(event.kv));
    }
    Take(std::move(entries));
  });
}

void EventHook::Finish(const std::stop_token& stop) {
  if (options_.event_command.empty()) return;
  auto last = store_.List(Timeline(), {.call = {.timeout = kBriefCall, .stop = stop}});
  if (last.ok()) Take(std::move(last->kvs));
  const std::stop_callback on_stop(stop, [this] { stop_.request_stop(); });
  thread_.Flush(options_.grace_period);
}

void EventHook::Take(std::vector<KeyValue> entries) {
  std::sort(entries.begin(), entries.end(),
            [](const KeyValue& a, const KeyValue& b) { return a.mod_revision < b.mod_revision; });
  const std::lock_guard lock(mutex_);
  for (KeyValue& entry : entries) {
    if (entry.mod_revision <= taken_) continue;
    taken_ = entry.mod_revision;
    if (thread_.backlog() < kMaxQueued) {
      thread_.Post([this, entry = std::move(entry)] { Deliver(entry); });
    } else {
      core::Log(LogLevel::kWarning, "--on-event is 256 events behind, so this node skips one");
    }
  }
}

void EventHook::Deliver(const KeyValue& entry) {
  const auto record = rendezvous::Decode<rendezvous::LogEntry>({}, entry);
  if (!record.ok()) return;
  if (stop_.stop_requested()) {
    return core::Log(LogLevel::kWarning, "--on-event has no time left on this node for the event " +
                                             core::Quote(record->event.kind));
  }
  // The timeline's keys are used again and again, and so are these.
  const std::string claim = std::string(rendezvous::kClaimsPrefix) + entry.key;
  const std::string revision = absl::StrFormat("%019d", entry.mod_revision);
  const Condition older{.range = KeyRange::Key(claim),
                        .field = Condition::Field::kValue,
                        .relation = Condition::Relation::kLess,
                        .value = revision};
  const WriteOptions write{.call = {.stop = stop_.get_token()}};
  absl::StatusOr<TxnResult> claimed;
  for (const Condition& free : {Condition::Absent(claim), older}) {
    claimed =
        store_.Commit({.when = {free}, .then = {Op::Put(claim, revision, entry.lease)}}, write);
    if (!claimed.ok() || claimed->succeeded) break;
  }
  absl::Status done = claimed.status();
  if (claimed.ok() && claimed->succeeded) {
    const std::string line =
        rendezvous::EventJson(record->event).Set("job", options_.node.job).Line();
    done = RunShellLine(options_, options_.event_command, line,
                        {.timeout = kCommandLimit, .stop = stop_.get_token()});
  }
  if (done.ok()) return;
  core::Log(LogLevel::kWarning, "--on-event, for the event " + core::Quote(record->event.kind) +
                                    ": " + core::MessageOf(done));
}

}  // namespace muster::launch
