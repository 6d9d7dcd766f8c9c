#include "rendezvous/coordinator.h"

#include "rendezvous/format/keys.h"
#include "rendezvous/steps.h"
#include "store/connection.h"

namespace muster::rendezvous {

Coordinator::Coordinator(const core::Client& client, const NodeMachine& node, Revision claimed,
                         std::function<void(NodeMachine::Event)> tell)
    : client_(client),
      tell_(std::move(tell)),
      machine_({.options = node.options(),
                .keys = client.view(),
                .claimed = claimed,
                .joined = node.session().record,
                .lineage = client.loop().Random() | 1,
                .max_request_bytes = client.connection().backend().max_request_bytes()}) {
  watch_ = client_.Watch(KeyRange::Prefix(kMemberTablePrefix), std::nullopt,
                         [this](absl::StatusOr<WatchUpdate> update) {
                           if (!update.ok()) return Do(action::Resign{update.status()});
                           Step(event::MembersChanged{*std::move(update)});
                           tell_(event::NodesCounted{machine_.nodes()});
                         });
}

Coordinator::~Coordinator() {
  if (machine_.unused_lease() == LeaseId::kNone) return;
  client_.RevokeInBackground(machine_.unused_lease(), {.timeout = kCleanupTimeout});
}

void Coordinator::Follow(const JobView& view) {
  if (std::exchange(followed_, view.revision) != view.revision) Step(view);
}

void Coordinator::Step(CoordinatorMachine::Event event) {
  if (resignation_) return;
  for (CoordinatorAction& action : machine_.Step(std::move(event), NowOn(client_.loop()))) {
    std::visit([this](auto& asked) { Do(std::move(asked)); }, action);
  }
}

void Coordinator::Do(action::KeepJobAlive keep) {
  keep_alive_.Cancel();
  if (keep.lease == LeaseId::kNone) return;
  // If the lease is gone then so is the state, and the view will say so.
  keep_alive_ = client_.Refresh(keep.lease, {}, [this](const auto& fresh) {
    if (fresh.ok()) keep_alive_ = client_.KeepAlive(*fresh, [](Session::State) {});
  });
}

void Coordinator::Do(action::Resign resign) {
  resignation_ = client_.loop().Soon(
      [tell = tell_, why = std::move(resign.why)] { tell(event::Broken{why}); });
}

}  // namespace muster::rendezvous
