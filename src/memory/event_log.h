// The recent changes to a store, and who is watching for more.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "io/loop.h"
#include "muster/watch.h"

namespace muster::memory {

struct Backlog {
  std::vector<Event> events{};  // Whole revisions.
  Revision through = 0;         // No event up to here is left out.
  std::size_t bytes = 0;
};

// It lives on one loop. A Pending may outlive it.
class EventLog {
 public:
  // Gets one revision's events in its range. It must not change the store or cancel a watch.
  using Handler = absl::AnyInvocable<void(std::vector<Event>)>;

  EventLog(std::size_t max_bytes, Revision revision)
      : max_bytes_(max_bytes), first_(revision), revision_(revision) {}

  Revision revision() const { return revision_; }

  // Makes the next revision, of at least one event.
  void Append(std::vector<Event> events);
  void Compact();
  void Restart();

  // The events after a revision, or IsCompacted. It stops at the first revision that brings it to
  // `enough_bytes`.
  absl::StatusOr<Backlog> Since(
      const KeyRange& range, Revision after,
      std::size_t enough_bytes = std::numeric_limits<std::size_t>::max()) const;

  core::Pending Watch(const KeyRange& range, Handler handler);

 private:
  // A job's nodes all watch the same few ranges, so each range is matched once.
  struct Audience {
    KeyRange range;
    std::map<std::uint64_t, Handler> handlers{};
    std::vector<Event> batch{};
  };
  using Audiences = std::map<std::pair<std::string, std::optional<std::string>>, Audience>;
  struct Watches {
    Audiences of_keys;
    Audiences of_ranges;
    std::uint64_t added = 0;
  };

  void Tell(const std::vector<Event>& events);
  void Trim();

  std::size_t max_bytes_;
  Revision first_;
  Revision revision_;
  Revision compacted_ = 0;  // Every event after it is kept.
  std::deque<Event> events_;
  std::size_t bytes_ = 0;
  std::shared_ptr<Watches> watches_ = std::make_shared<Watches>();
};

}  // namespace muster::memory
