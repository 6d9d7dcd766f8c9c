// Where a run's time has gone. The times are from different nodes' clocks, so none may count back.
#pragma once

#include "rendezvous/format/records.h"

namespace muster::rendezvous {

// The history of `state`, with the time from its last change until `now` added.
History Accrue(const State& state, WallTime now);

// The round that has just ended had made no progress for its last `stalled`.
void Backdate(History& history, Duration stalled);

}  // namespace muster::rendezvous
