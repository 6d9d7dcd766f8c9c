// A node's place in one round.
#pragma once

#include <cstdint>
#include <string>

#include "muster/master.h"
#include "rendezvous/format/records.h"

namespace muster::rendezvous {

struct Membership {
  std::int64_t generation() const { return sealed.generation; }
  // `txn`, to apply only while the round runs and this node is in it.
  Txn Fenced(Txn txn) const;
  // Why the round is over, given a later state.
  Change ChangeTo(const State& now) const;

  std::string name{};
  Incarnation incarnation = 0;
  Revision joined = 0;  // Of its record.
  int rank = 0;
  int size = 0;
  State sealed{};
};

}  // namespace muster::rendezvous
