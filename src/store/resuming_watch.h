// A watch that outlives the streams that carry it.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/loop.h"
#include "store/backend.h"
#include "store/client.h"
#include "store/range_summary.h"
#include "store/watch_progress.h"

namespace muster::core {

// What a key and its value take in a buffer.
inline std::size_t Footprint(const KeyValue& kv) {
  return sizeof kv + kv.key.size() + kv.value.size();
}
inline std::size_t Footprint(const Event& event) {
  return Footprint(event.kv) + (event.previous ? Footprint(*event.previous) : sizeof(KeyValue));
}

// Remembers the last revision delivered, and asks for what follows it after every break. It lives
// on the loop, and `handler` may destroy it.
class ResumingWatch final : private WatchSink {
 public:
  ResumingWatch(const Client& client, const KeyRange& range, std::optional<Revision> after,
                Client::UpdateHandler handler)
      : ResumingWatch(client, range, WatchOptions{.after = after}, std::move(handler)) {}
  // It has no buffer, so it ignores that option.
  ResumingWatch(const Client& client, const KeyRange& range, const WatchOptions& options,
                Client::UpdateHandler handler);
  ResumingWatch(const ResumingWatch&) = delete;
  ResumingWatch& operator=(const ResumingWatch&) = delete;
  ~ResumingWatch() override = default;

  // Makes snapshots hold only `part` of the range.
  void NarrowSnapshots(const KeyRange& part) { snapshot_range_ = part; }

  // Takes the watch off the server, and puts it back. Nothing is delivered in between.
  void Suspend();
  void Resume();

  // As Watcher::RequestProgress.
  void RequestProgress();

 private:
  EventNeeds needs() const override { return needs_; }
  void OnCreated(Revision current, Epoch epoch) override;
  void OnEvents(std::vector<Event> events) override;
  void OnProgress(Revision revision) override;
  void OnProgressClaimed(Revision revision) override;
  void OnEnded(Failure failure) override;

  std::string Name() const;
  void Open();
  void Drop();
  void TakeSnapshot();
  void OnSnapshot(ListResult list);
  void StartFromNow();
  void Reach(Revision revision);
  void CheckForRestore();
  void CheckHistory();
  void Hold(std::vector<Event> events);
  void ReleaseHeld();
  void LoseHistory(const absl::Status& why);
  void Fail(const absl::Status& why);
  void Deliver(absl::StatusOr<WatchUpdate> update);

  Client client_;
  KeyRange range_;  // As the caller sees it.
  KeyRange snapshot_range_ = range_;
  const bool snapshots_;
  const std::optional<Event::Type> only_;
  EventNeeds needs_;
  std::shared_ptr<Client::UpdateHandler> handler_;

  WatchPosition at_;
  Revision seen_ = 0;  // The highest revision that this store is known to have had.
  std::optional<RangeSummary> summary_;  // Of `snapshot_range_`, as delivered.
  bool broken_ = false;                  // The stream has ended since the history was last checked.
  Epoch epoch_ = 0;
  bool reset_ = false;
  bool suspended_ = false;
  bool ended_ = false;
  int failures_ = 0;
  TimePoint created_at_ = TimePoint::max();

  // Events that come while `read_` decides what they mean.
  std::vector<Event> held_;
  std::size_t held_bytes_ = 0;

  std::unique_ptr<WatchProgress> progress_;  // From the first request on.
  Pending stream_;
  Pending read_;
  Pending next_;
  Pending close_;
};

}  // namespace muster::core
