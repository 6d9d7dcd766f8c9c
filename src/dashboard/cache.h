// Stands between requests and the store: all who want the same thing share one read, and nobody
// waits long for it. While nobody asks, nothing is read.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "base/worker.h"
#include "dashboard/documents.h"
#include "io/loop.h"

namespace muster::dashboard {

struct Source {
  std::function<absl::StatusOr<Store>()> open{};  // Called for each read, from any thread.
  // A node that hosts the embedded master stays until its last client has closed the store.
  bool close_after_read = false;
};

struct Snapshot {
  std::optional<Document> document{};  // The last that could be read.
  core::TimePoint read_at{};
  absl::Status error{};  // Why there is no newer one.
};

// It makes one read at a time, on a thread of its own. Destroy it off the loop.
class Cache {
 public:
  using Read = std::function<absl::StatusOr<Document>(const Store&, const CallOptions&)>;
  using Answer = absl::AnyInvocable<void(const Snapshot&) &&>;

  Cache(core::Loop& loop, Source source) : loop_(loop), source_(std::move(source)) {}
  ~Cache() { stop_.request_stop(); }

  absl::Status Start() { return worker_.Start(); }
  // On the loop. It may answer before it returns.
  core::Pending Get(const std::string& key, Read read, Answer answer);

 private:
  struct Entry;
  struct Waiter;

  std::shared_ptr<Entry> EntryFor(const std::string& key);
  void Refresh(const std::shared_ptr<Entry>& entry, const Read& read);

  core::Loop& loop_;
  const Source source_;
  std::map<std::string, std::shared_ptr<Entry>> entries_;
  std::stop_source stop_;
  core::Worker worker_{"muster-dashbrd"};  // Last, since its tasks use the rest.
};

}  // namespace muster::dashboard
