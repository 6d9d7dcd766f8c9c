// Chooses one leader among processes, and tells everyone who it is.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "muster/hold.h"
#include "muster/store.h"

namespace muster {

struct Leader {
  std::string value{};
  std::string key{};
  Revision fencing_token = 0;  // As its Hold has.

  friend bool operator==(const Leader&, const Leader&) = default;
};

// Release resigns. It adds no state, so moving it to a Hold is safe.
class Leadership final : public Hold {
 public:
  // Changes the leader's value with no new election. Aborted if this is no longer the leader;
  // otherwise it fails as Store::Put does.
  absl::Status Proclaim(std::string_view value, const CallOptions& options = {}) const;

 private:
  friend class Election;
  explicit Leadership(Hold hold);
};

// Candidates lead in the order they came, those of `etcdctl elect` with the same name included. A
// copyable, thread-safe handle; each campaign is a candidate of its own.
//
// Its keys are under "<name>/", so give no lock or service the same name. A key there that no
// candidate wrote is DataLoss, which names it.
class Election {
 public:
  // InvalidArgument for an empty name. It does not touch the store.
  static absl::StatusOr<Election> Create(const Store& store, std::string_view name);

  // Waits to lead, with `value` for observers to see. Fails, and withdraws, as Lock::Acquire does.
  absl::StatusOr<Leadership> Campaign(std::string_view value,
                                      const HoldOptions& options = {}) const;
  // The same without blocking a thread, as Lock::AcquireAsync.
  void CampaignAsync(std::string_view value, const HoldOptions& options,
                     Done<Leadership> done) const;
  // As Campaign, but gives std::nullopt, which is ok(), if there is another candidate.
  absl::StatusOr<std::optional<Leadership>> TryCampaign(std::string_view value,
                                                        const HoldOptions& options = {}) const;

  // Having no leader is not an error. Fails as Store::List does.
  absl::StatusOr<std::optional<Leader>> GetLeader(const CallOptions& options = {}) const;
  // DeadlineExceeded if there is still none at the timeout.
  absl::StatusOr<Leader> WaitForLeader(const CallOptions& options = {}) const;

  // Calls back with the present leader, and again when it or its value changes. A slow callback
  // skips to the latest. It sits out outages; any error but DataLoss is the last call. See Done for
  // the thread.
  Subscription Subscribe(
      absl::AnyInvocable<void(absl::StatusOr<std::optional<Leader>>)> callback) const;

 private:
  Election(Store store, std::string name);

  Store store_;
  std::string name_;
};

}  // namespace muster
