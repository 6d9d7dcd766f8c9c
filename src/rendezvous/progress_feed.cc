#include "rendezvous/progress_feed.h"

#include <utility>

#include "rendezvous/attendance.h"
#include "rendezvous/layout.h"
#include "rendezvous/shortfall.h"

namespace muster::rendezvous {
namespace {

// A round that forms sooner than this costs no watch on its attendance.
constexpr Duration kQuietStart{200};

}  // namespace

ProgressFeed::ProgressFeed(const core::Client& client, const MasterOptions& options,
                           std::function<void(const Progress&)> listener,
                           std::function<void()> on_news)
    : client_(client),
      options_(options),
      listener_(std::move(listener)),
      on_news_(std::move(on_news)),
      watch_(client_.loop().After(kQuietStart, [this] { Start(); })) {}

void ProgressFeed::Start() {
  started_ = true;
  watch_ = client_.Watch(KeyRange::Key(kAttendanceKey), std::nullopt,
                         [this](const absl::StatusOr<WatchUpdate>& update) {
                           if (!update.ok()) return;  // The board's watch fails too, and says why.
                           if (update->snapshot) {
                             Take(update->snapshot->empty() ? KeyValue() : update->snapshot->at(0));
                           }
                           if (!update->events.empty()) Take(update->events.back().kv);
                           on_news_();
                         });
}

void ProgressFeed::Take(const KeyValue& kv) {
  attendance_ = Decode<Attendance>(client_, kv).value_or(Attendance());
  attendance_revision_ = kv.mod_revision;
}

void ProgressFeed::Report(const Board& board, const Presence::Entry& entry) {
  if (!started_) return;
  Progress progress;
  if (board.state.phase == Phase::kSealed) {
    // Without a chair, the round's nodes may all be gone.
    if (board.chair_revision == 0) return;
    progress = SpareProgress(board.state);
  } else {
    if (attendance_.generation != entry.generation || attendance_revision_ < entry.revision) return;
    progress = WithExpected(attendance_.progress, options_.expected);
  }
  if (std::exchange(reported_, progress) != progress) listener_(progress);
}

}  // namespace muster::rendezvous
