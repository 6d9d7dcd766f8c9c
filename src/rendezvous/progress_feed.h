// Tells a waiting node who else has come.
#pragma once

#include <functional>
#include <optional>

#include "rendezvous/protocol/node_machine.h"
#include "store/client.h"

namespace muster::rendezvous {

class ProgressFeed {
 public:
  ProgressFeed(const core::Client& client, const NodeMachine& node,
               std::function<void(const Progress&)> listener);

  // Tells the listener, unless it knows already.
  void Report();

 private:
  void Start();
  void CountInCoordinatorsPlace();

  core::Client client_;
  const NodeMachine& node_;
  std::function<void(const Progress&)> listener_;

  bool started_ = false;
  JoinProgress counted_;
  Revision counted_at_ = 0;
  std::optional<Progress> reported_;
  core::Pending watch_;
  core::Pending count_;
};

}  // namespace muster::rendezvous
