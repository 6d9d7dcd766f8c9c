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
#include <string_view>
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

  // Makes the next revision, of at least one event. Each comes with what it replaced.
  void Append(std::vector<Event> events);
  void Compact();
  void Restart();

  // The events after a revision, or IsCompacted. It stops at the first revision that brings it to
  // `enough_bytes`. With `previous`, they have what they replaced, where that is still kept.
  absl::StatusOr<Backlog> Since(
      const KeyRange& range, Revision after, bool previous,
      std::size_t enough_bytes = std::numeric_limits<std::size_t>::max()) const;

  // The keys that have changed since `revision`, as they were then: null for one that was absent.
  // It lasts until the next change. IsCompacted if that is no longer known.
  using Past = std::map<std::string_view, const KeyValue*>;
  absl::StatusOr<Past> Before(const KeyRange& range, Revision revision) const;

  core::Pending Watch(const KeyRange& range, Handler handler, bool previous = false);

 private:
  struct Change {
    Event ToEvent(bool with_previous) const;

    Event::Type type;
    KeyValue kv;
    std::unique_ptr<KeyValue> previous;
  };
  struct Listener {
    Handler handler;
    bool previous;
  };
  // A job's nodes all watch the same few ranges, so each range is matched once.
  struct Audience {
    KeyRange range;
    std::map<std::uint64_t, Listener> listeners{};
    std::vector<const Change*> batch{};
  };
  using Audiences = std::map<std::pair<std::string, std::optional<std::string>>, Audience>;
  struct Watches {
    Audiences of_keys;
    Audiences of_ranges;
    std::uint64_t added = 0;
  };

  using Changes = std::deque<Change>;

  Changes::const_iterator After(Revision revision) const;
  void TellNewest();
  void Trim();
  void ForgetPrevious(Change& change);

  std::size_t max_bytes_;
  Revision first_;
  Revision revision_;
  Revision compacted_ = 0;  // Every event after it is kept.
  Changes changes_;
  std::size_t bytes_ = 0;
  // Replaced values have a budget of their own, so that deleting large ones costs no watch its
  // place.
  std::size_t previous_bytes_ = 0;
  std::size_t stripped_ = 0;  // This many of the oldest changes have lost theirs.
  Revision forgotten_ = 0;    // All that were replaced after it are kept.
  std::shared_ptr<Watches> watches_ = std::make_shared<Watches>();
};

}  // namespace muster::memory
