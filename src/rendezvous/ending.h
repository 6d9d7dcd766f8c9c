// Finds out whether a run is over, and since when, where its state alone does not tell.
#pragma once

#include <chrono>
#include <string_view>
#include <vector>

#include "io/loop.h"
#include "rendezvous/records.h"
#include "store/client.h"

namespace muster::rendezvous {

// The message of an end that a node of the next run wrote. Its time says nothing about the work's.
inline constexpr std::string_view kEndRecordedLate = "its end was recorded when the next run began";

// How long a request that a full store refused waits to be tried again.
inline constexpr Duration kFullStorePause{1'000};

inline bool IsStoreFull(const absl::Status& status) { return absl::IsResourceExhausted(status); }

// Whether CompleteByDeleting has applied to `state`. `round_keys` are those under kRoundPrefix.
bool WasCompletedByDeleting(const State& state, const std::vector<KeyValue>& round_keys);

struct Completion {
  State state{};
  bool unrecorded = false;  // The state is sealed, but the work of its round is done.
};

core::Pending ReadCompletion(const core::Client& client, Done<Completion> done);

// When a node was started, on its own clocks.
struct StartTime {
  core::TimePoint steady{};
  std::chrono::system_clock::time_point wall{};
};

// Whether the run of the state `ended` came to its end after `start`. Two clocks must agree on
// that, as each can err: another machine's wall clock dates the end, and so does the job's lease,
// which was refreshed then, but which etcd also refreshes when it restarts or elects a leader.
core::Pending EndedAfter(const core::Client& client, const State& ended, const StartTime& start,
                         Done<bool> done);

}  // namespace muster::rendezvous
