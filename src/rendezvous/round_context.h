// A membership, with what the calls made in its round share.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/listeners.h"
#include "rendezvous/protocol/errors.h"
#include "rendezvous/protocol/membership.h"
#include "store/client.h"

namespace muster::rendezvous {

class Arrival;

// The calls under way may outlive the node. Used and destroyed on the loop.
struct RoundContext : Membership {
  RoundContext(Membership membership, core::Client in_job)
      : Membership(std::move(membership)), client(std::move(in_job)) {}

  absl::Status Over() const {
    return RoundOverError(generation(), change ? change->message : "the job has moved on");
  }

  // Whether the store's keys for this generation may now be another round's.
  bool void_keys() const { return change && change->reason == Change::Reason::kStoreReset; }
  // A node may read a job that was formed anew before it learns that its own was lost.
  bool IsForeign(const KeyValue& kv) const {
    return kv.lease != LeaseId::kNone && sealed.lease != LeaseId::kNone && kv.lease != sealed.lease;
  }

  core::Client client;           // With the application's retry policy.
  std::optional<Change> change;  // Why the round ended, once it has.
  // These must only start things, and call nobody back.
  core::Listeners<> ended;
  core::Listeners<const absl::Status&> finish_failed;

  // By the name of a barrier or all-gather: how many have been passed, and the one under way.
  std::map<std::string, std::int64_t> passed;
  std::map<std::string, std::shared_ptr<Arrival>> arrivals;
};

using RoundPtr = std::shared_ptr<RoundContext>;

}  // namespace muster::rendezvous
