// Answers a watch's requests for progress: reads the store's revision, and reports it once the
// watch has delivered everything up to there.
#pragma once

#include <optional>

#include "absl/functional/any_invocable.h"
#include "store/client.h"

namespace muster::core {

// How far a watch has come.
struct WatchPosition {
  std::optional<Revision> delivered{};  // Unset while a snapshot is owed.
  TimePoint stirred{};                  // When it was last created, or last had events.
};

// etcd before 3.4.25 and 3.5.8 claims progress ahead of events that it has yet to send, and its
// proxy makes no claim. So a claim is believed only from a watch that has been quiet for a moment,
// and only if reads show that the range has not changed since the last event.
class WatchProgress {
 public:
  using Handler = absl::AnyInvocable<void(absl::StatusOr<Revision>)>;

  // `only` is the server's filter, if any. `position` outlives this, and `handler` may destroy it.
  WatchProgress(const Client& client, KeyRange range, std::optional<Event::Type> only,
                const WatchPosition& position, Handler handler);

  // A request that comes while one is under way is answered after that one.
  void Request();
  void PositionChanged();
  void Claimed(Revision revision);
  // After a reset of the store, whose revisions may have gone back.
  void StartAfresh();

  Revision reported() const { return reported_; }

 private:
  void ReadRevision();
  void AskServer();
  void CheckPuts();
  void CheckDeletes();
  void Read(const Query& query, Revision revision,
            absl::AnyInvocable<void(const ListResult&)> then);
  void Confirm();
  void Report();

  const Client client_;
  const KeyRange range_;
  const std::optional<Event::Type> only_;
  const WatchPosition& position_;
  Handler handler_;
  int requests_ = 0;     // The one under way, and at most one more.
  Revision wanted_ = 0;  // 0 until it has been read.
  Revision reported_ = 0;
  Revision checked_from_ = 0;
  TimePoint checked_since_{};
  Pending step_;
  Pending check_;
};

}  // namespace muster::core
