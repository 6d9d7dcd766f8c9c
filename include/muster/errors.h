// Failures that call for a reaction of their own. Test with these, never by the message. The
// rendezvous has three more, in <muster/master.h>. All are thread-safe.
#pragma once

#include "absl/status/status.h"
#include "muster/language.h"

namespace muster {

// The write may have happened, or may yet happen. Without this mark, a Store's write that failed
// did not apply.
bool IsOutcomeUnknown(const absl::Status& status);

// The store gave no usable answer before the time (DeadlineExceeded) or the attempts (Unavailable)
// ran out. A wait that times out on a working store is DeadlineExceeded without this mark.
bool IsUnreachable(const absl::Status& status);

// The store no longer has the history that was asked for.
bool IsCompacted(const absl::Status& status);

// The lease has expired, was revoked or never existed.
bool IsLeaseLost(const absl::Status& status);

// The store was replaced, wiped or restored from a snapshot: what was read from it is void.
bool IsStoreReset(const absl::Status& status);

}  // namespace muster
