#include "muster/election.h"

#include <utility>

#include "core/text.h"
#include "recipes/hold_state.h"
#include "recipes/mirror.h"
#include "recipes/names.h"
#include "recipes/queue.h"

namespace muster {
namespace {

recipes::QueueRequest RequestFor(const std::string& name, std::string_view value) {
  return {.kind = "election", .name = name, .value = std::string(value)};
}

std::optional<Leader> LeaderAmong(const core::KeyMap& keys, const std::string& name) {
  const KeyValue* first = nullptr;
  for (const auto& [key, kv] : keys) {
    if (!recipes::IsContender(key)) continue;
    if (first == nullptr || kv.create_revision < first->create_revision) first = &kv;
  }
  if (first == nullptr) return std::nullopt;
  return Leader{.value = first->value,
                .key = name + "/" + first->key,
                .fencing_token = first->create_revision};
}

recipes::Reader<std::optional<Leader>> LeaderReader(const std::string& name) {
  return [name](const core::KeyMap& keys) { return LeaderAmong(keys, name); };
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

absl::StatusOr<std::optional<Leadership>> Election::TryCampaign(std::string_view value,
                                                                const HoldOptions& options) const {
  absl::StatusOr<std::optional<Hold>> hold =
      recipes::TryQueue(store_, RequestFor(name_, value), options);
  if (!hold.ok()) return hold.status();
  if (!hold->has_value()) return std::optional<Leadership>();
  return std::optional(Leadership(std::move(**hold)));
}

absl::StatusOr<std::optional<Leader>> Election::GetLeader(const CallOptions& options) const {
  return recipes::Read({store_, name_ + "/"}, options, LeaderReader(name_));
}

absl::StatusOr<Leader> Election::WaitForLeader(const CallOptions& options) const {
  return recipes::Read<Leader>(
      {store_, name_ + "/"}, options, [this](const core::KeyMap& keys) -> absl::StatusOr<Leader> {
        if (std::optional<Leader> leader = LeaderAmong(keys, name_)) return *std::move(leader);
        return recipes::NotYet("a leader of election " + core::Quote(name_));
      });
}

Subscription Election::Subscribe(
    absl::AnyInvocable<void(absl::StatusOr<std::optional<Leader>>)> callback) const {
  return recipes::Follow({store_, name_ + "/"}, LeaderReader(name_), std::move(callback));
}

}  // namespace muster
