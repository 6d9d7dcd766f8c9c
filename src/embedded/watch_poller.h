// Carries all of a client's watches in one long-poll.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "embedded/master_link.h"
#include "embedded/wire.h"
#include "store/backend.h"

namespace muster::embedded {

// It lives on the link's loop, and outlives its Pendings.
class WatchPoller {
 public:
  explicit WatchPoller(MasterLink& link) : link_(link) {}

  // As Backend::Watch.
  core::Pending Add(const KeyRange& range, std::optional<Revision> after, Duration timeout,
                    core::WatchSink& sink);
  void AskForProgress();

 private:
  struct Watch {
    WatchPosition position;
    Duration timeout;
    core::WatchSink* sink;
    bool created = false;
  };
  using Ids = std::vector<std::uint64_t>;

  void Remove(std::uint64_t id);
  void PollSoon();
  void Poll();
  void Deliver(std::uint64_t id, Revision revision, WatchNews news);
  void End(std::uint64_t id, const core::Failure& failure);

  MasterLink& link_;
  std::map<std::uint64_t, Watch> watches_;
  std::uint64_t added_ = 0;
  std::size_t bytes_ = 0;
  core::Epoch epoch_ = 0;  // Of the watches that are created.
  bool parked_ = false;    // The poll under way may not be answered for a while.
  bool prompt_ = false;    // The next poll is to be answered at once.
  core::Pending poll_;
};

}  // namespace muster::embedded
