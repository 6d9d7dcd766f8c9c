// A node's place in one round.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/listeners.h"
#include "muster/master.h"
#include "rendezvous/errors.h"
#include "rendezvous/layout.h"
#include "rendezvous/records.h"
#include "store/client.h"

namespace muster::rendezvous {

class Arrival;

// Shared with the calls under way, which may outlive the node. Used and destroyed on the loop.
struct Seat {
  explicit Seat(core::Client in_job) : client(std::move(in_job)) {}

  std::int64_t generation() const { return sealed.generation; }

  // Holds while the round runs and this node is in it.
  std::vector<Condition> Fence() const {
    return {Condition::ModifiedAt(kStateKey, sealed.revision),
            Condition::ModifiedAt(MemberKey(name), joined)};
  }

  absl::Status Over() const {
    return RoundOverError(generation(), change ? change->message : "the job has moved on");
  }

  // Whether the store's keys for this generation may now be another round's.
  bool void_keys() const { return change && change->reason == Change::Reason::kStoreReset; }

  void End(Change why) {
    if (change) return;
    change = std::move(why);
    arrivals.clear();
    ended.NotifyOnce();
  }

  core::Client client;  // With the application's retry policy.
  std::string name;
  Incarnation incarnation = 0;
  Revision joined = 0;
  int rank = 0;
  int size = 0;
  State sealed;
  bool finished = false;

  std::optional<Change> change;
  core::Listeners<> ended;  // These must only start things, and call nobody back.

  // By the name of a barrier or all-gather: how many have been passed, and the one under way.
  std::map<std::string, std::int64_t> passed;
  std::map<std::string, std::shared_ptr<Arrival>> arrivals;
};

}  // namespace muster::rendezvous
