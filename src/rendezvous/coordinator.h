// Does a CoordinatorMachine's I/O, on the loop.
#pragma once

#include <functional>

#include "rendezvous/protocol/coordinator_machine.h"
#include "rendezvous/protocol/node_machine.h"
#include "rendezvous/requests.h"

namespace muster::rendezvous {

class Coordinator {
 public:
  // `client` never gives up. `tell` gets NodesCounted and Broken; the latter may destroy this.
  Coordinator(const core::Client& client, const NodeMachine& node, Revision claimed,
              std::function<void(NodeMachine::Event)> tell);
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;
  ~Coordinator();

  void Follow(const JobView& view);

 private:
  void Step(CoordinatorMachine::Event event);
  void Do(action::Ask ask) { requests_.Start(client_, std::move(ask)); }
  void Do(action::Cancel cancel) { requests_.Cancel(cancel.purpose); }
  void Do(action::KeepJobAlive keep);
  void Do(action::Resign resign);

  const core::Client client_;
  const std::function<void(NodeMachine::Event)> tell_;
  CoordinatorMachine machine_;
  Revision followed_ = 0;
  Requests requests_{[this](event::Answer answer) { Step(std::move(answer)); }};
  core::Pending watch_, keep_alive_, resignation_;
};

}  // namespace muster::rendezvous
