// Tells a waiting node who else has come.
#pragma once

#include <functional>
#include <optional>

#include "muster/master.h"
#include "rendezvous/presence.h"
#include "store/client.h"

namespace muster::rendezvous {

class ProgressFeed {
 public:
  // `on_news` asks for a call of Report.
  ProgressFeed(const core::Client& client, const MasterOptions& options,
               std::function<void(const Progress&)> listener, std::function<void()> on_news);

  // Tells the listener, unless it knows already. The node's record is in the store.
  void Report(const Board& board, const Presence::Entry& entry);

 private:
  void Start();
  void Take(const KeyValue& kv);
  void CountInChairsPlace(const Board& board);

  core::Client client_;
  const MasterOptions& options_;
  std::function<void(const Progress&)> listener_;
  std::function<void()> on_news_;

  bool started_ = false;
  Attendance attendance_;
  Revision attendance_revision_ = 0;
  std::optional<Progress> reported_;
  core::Pending watch_;
  core::Pending count_;
};

}  // namespace muster::rendezvous
