// The rules of a rendezvous: what the chair does next, given all that it sees. No I/O.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "io/loop.h"
#include "muster/master.h"
#include "rendezvous/floor.h"
#include "rendezvous/ordering.h"
#include "rendezvous/records.h"

namespace muster::rendezvous {

struct Scene {
  const MasterOptions& options;
  const State& state;
  const Refusals& refusals;
  const Floor& floor;
  const RanksByName& last_round;  // The roster of state.last_sealed.
  absl::Status last_round_error;  // Why it could not be read.
  core::TimePoint now;
  core::TimePoint since;   // When this chair first saw this state.
  Duration held{};         // How long it has followed a Hold in this state.
  bool completed = false;  // The round was completed on a full store.
};

namespace decision {

struct Wait {
  core::TimePoint until = core::TimePoint::max();
};
// Waits for nodes that may come back. Only time in which the store answers counts.
struct Hold {
  Duration limit{};
};
struct Open {
  std::int64_t run = 0;
  std::int64_t generation = 0;
};
struct Refuse {
  absl::Status error;
  std::vector<const Member*> members;
};
struct Seal {
  std::vector<const Member*> ranked;
  int restarts = 0;
  bool new_retention = false;  // The job takes the chair's.
};
struct Reopen {
  Cause cause;
};
struct End {
  Phase phase;
  Cause cause;
};

}  // namespace decision

using Decision = std::variant<decision::Wait, decision::Hold, decision::Open, decision::Refuse,
                              decision::Seal, decision::Reopen, decision::End>;

Decision Decide(const Scene& scene);

// Those who ask for the next round and have not been refused.
std::vector<const Member*> Applicants(const State& state, const Refusals& refusals,
                                      const Floor& floor);

}  // namespace muster::rendezvous
