#include "muster/election.h"

#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "recipes/hold_state.h"
#include "recipes/names.h"
#include "recipes/queue.h"
#include "recipes/range_cache.h"
#include "store/access.h"

namespace muster {
namespace {

recipes::QueueRequest RequestFor(const std::string& name, std::string_view value) {
  return {.kind = "election", .name = name, .value = std::string(value)};
}

const KeyValue* FirstContender(const core::KeyMap& keys) {
  const KeyValue* first = nullptr;
  for (const auto& [key, kv] : keys) {
    if (!recipes::IsContender(key)) continue;
    if (first == nullptr || kv.create_revision < first->create_revision) first = &kv;
  }
  return first;
}

recipes::Reader<std::optional<Leader>> LeaderReader(const Store& store, const std::string& name) {
  return [name, view = core::Access::ClientOf(store).view()](
             const core::KeyMap& keys) -> absl::StatusOr<std::optional<Leader>> {
    const KeyValue* first = FirstContender(keys);
    if (first == nullptr) return std::nullopt;
    const std::string key = name + "/" + first->key;
    const absl::Status foreign = recipes::CheckContender(*first, view.ToStore(key));
    if (!foreign.ok()) return core::WithContext(foreign, "election " + core::Quote(name));
    return Leader{.value = first->value, .key = key, .fencing_token = first->create_revision};
  };
}

}  // namespace

Leadership::Leadership(Hold hold) : Hold(std::move(hold)) {}

absl::Status Leadership::Proclaim(std::string_view value, const CallOptions& options) const {
  if (state() != State::kLost) {
    // Exactly once, or a late attempt could undo a later proclamation.
    const absl::StatusOr<TxnResult> result =
        state_->store().Commit({.when = {fence()}, .then = {Op::Put(key(), value, lease().id)}},
                               {.delivery = Delivery::kExactlyOnce, .call = options});
    if (!result.ok() || result->succeeded) return result.status();
  }
  return absl::AbortedError(core::Quote(key()) + " is no longer the leader");
}

absl::StatusOr<Election> Election::Create(const Store& store, std::string_view name) {
  if (absl::Status check = recipes::CheckName(store, "election", name); !check.ok()) return check;
  return Election(store, std::string(name));
}

Election::Election(Store store, std::string name)
    : store_(std::move(store)), name_(std::move(name)) {}

absl::StatusOr<Leadership> Election::Campaign(std::string_view value,
                                              const HoldOptions& options) const {
  absl::StatusOr<Hold> hold = recipes::WaitInQueue(store_, RequestFor(name_, value), options);
  if (!hold.ok()) return hold.status();
  return Leadership(*std::move(hold));
}

void Election::CampaignAsync(std::string_view value, const HoldOptions& options,
                             Done<Leadership> done) const {
  recipes::WaitInQueueAsync(store_, RequestFor(name_, value), options,
                            [done = std::move(done)](absl::StatusOr<Hold> hold) mutable {
                              if (!done) return;
                              if (!hold.ok()) return std::move(done)(hold.status());
                              std::move(done)(Leadership(*std::move(hold)));
                            });
}

absl::StatusOr<std::optional<Leadership>> Election::TryCampaign(std::string_view value,
                                                                const HoldOptions& options) const {
  absl::StatusOr<std::optional<Hold>> hold =
      recipes::TryQueue(store_, RequestFor(name_, value), options);
  if (!hold.ok()) return hold.status();
  if (!hold->has_value()) return std::optional<Leadership>();
  return std::optional(Leadership(std::move(**hold)));
}

absl::StatusOr<std::optional<Leader>> Election::GetLeader(const CallOptions& options) const {
  return recipes::Read({store_, name_ + "/"}, options, LeaderReader(store_, name_));
}

absl::StatusOr<Leader> Election::WaitForLeader(const CallOptions& options) const {
  const auto read = LeaderReader(store_, name_);
  return recipes::Read<Leader>(
      {store_, name_ + "/"}, options, [&](const core::KeyMap& keys) -> absl::StatusOr<Leader> {
        const absl::StatusOr<std::optional<Leader>> leader = read(keys);
        if (!leader.ok()) return leader.status();
        if (leader->has_value()) return **leader;
        return recipes::NotYet("a leader of election " + core::Quote(name_));
      });
}

Subscription Election::Subscribe(
    absl::AnyInvocable<void(absl::StatusOr<std::optional<Leader>>)> callback) const {
  return recipes::Follow({store_, name_ + "/"}, LeaderReader(store_, name_), std::move(callback));
}

}  // namespace muster
