// Tells the job what this node's workers are doing. The job has one key for each kind of activity,
// and a node puts it only while no other has. So a stall costs a few writes, at any size of job.
#include <cmath>

#include "rendezvous/format/keys.h"
#include "rendezvous/protocol/node_machine.h"

namespace muster::rendezvous {
namespace {

// For each doubling of the rank, so that few nodes try at once.
constexpr double kActivityStepMillis = 50;
constexpr Duration kActivityRetryPause{5'000};

}  // namespace

void NodeMachine::On(event::ActivityChanged changed) {
  if (changed.generation != round_.generation()) return;
  activity_.clear();
  for (WorkerActivity& activity : changed.activity) {
    activity.node = options_.name;
    activity.generation = changed.generation;
    activity_.emplace(ActivityKey(activity.kind), Encode(activity));
  }
}

std::optional<Txn> NodeMachine::ActivityUpdate() const {
  for (const auto& [key, kv] : session_.view.activity) {
    const auto wanted = activity_.find(key);
    if (kv.lease == session_.lease && (wanted == activity_.end() || wanted->second != kv.value)) {
      return Txn{.when = {Condition::ModifiedAt(key, kv.mod_revision)},
                 .then = {Op::Delete(KeyRange::Key(key))}};
    }
  }
  for (const auto& [key, value] : activity_) {
    if (session_.view.activity.contains(key)) continue;
    return round_.Fenced(
        {.when = {Condition::Absent(key)}, .then = {Op::Put(key, value, session_.lease)}});
  }
  return std::nullopt;
}

void NodeMachine::ShareActivity() {
  if (Awaits(Purpose::kActivityDelay) || Awaits(Purpose::kWriteActivity) || !ActivityUpdate()) {
    return;
  }
  SetTimer(Purpose::kActivityDelay,
           Duration(std::lround(kActivityStepMillis * std::log2(round_.rank + 2))));
}

// The job can do without these writes, and the view tells what has come of them.
void NodeMachine::OnActivityAnswer(const event::Answer& answer) {
  if (!answer.reply.ok()) return SetTimer(Purpose::kActivityDelay, kActivityRetryPause);
  if (answer.purpose != Purpose::kActivityDelay) return;
  if (std::optional<Txn> update = ActivityUpdate())
    Ask(Purpose::kWriteActivity, *std::move(update));
}

}  // namespace muster::rendezvous
