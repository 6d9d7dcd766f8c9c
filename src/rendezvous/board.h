// The few keys that every node watches.
#pragma once

#include <memory>

#include "muster/kv.h"
#include "rendezvous/records.h"

namespace muster::rendezvous {

struct Board {
  State state{};
  Refusals refusals{};
  Revision chair_revision = 0;  // 0: the chair is vacant.
  LeaseId chair_lease = LeaseId::kNone;
  std::shared_ptr<const KeyValue> roster{};  // The latest that came by the watch, if any did.
  Revision revision = 0;                     // 0: not read yet.
};

}  // namespace muster::rendezvous
