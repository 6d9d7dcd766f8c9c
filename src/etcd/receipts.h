// The keys in which exactly-once writes leave word that they applied.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/listeners.h"
#include "etcd/hidden_keys.h"
#include "etcd/rpc_client.h"
#include "store/backend.h"
#include "store/client.h"

namespace muster::etcd {

// A receipt's key, good for one write at a time. The write applies only while the key is still at
// `revision`, and changes it.
struct Slot {
  std::string key{};
  LeaseId lease = LeaseId::kNone;
  Revision revision = 0;
  core::Epoch epoch = 0;
};

// A pool of slots, named "<directory><lease id>/<counter>", under one lease that is granted at the
// first write. A name is never used twice, so a late request cannot meet a new slot.
class Receipts {
 public:
  Receipts(core::Connection& connection, RpcClient& rpc, const std::vector<std::string>& prefixes);

  const HiddenKeys& hidden() const { return hidden_; }
  LeaseId lease() const { return lease_; }

  std::optional<Slot> TakeIdle();
  // One attempt to make a new slot.
  core::Pending Create(const core::Attempt& attempt, core::Reply<Slot> reply);
  // No request that names the slot's revision is still about.
  void Return(Slot slot);
  // One may be: deletes the slot in the background, after which that request cannot apply.
  void Retire(const std::string& key);
  // The slot had changed or gone, as the idle ones probably have too.
  void FoundStale(const Slot& slot);

  // False for a while after the user was found to have no right to any of the prefixes.
  bool permitted() const;
  void Forbid();
  // Says, once for each `why`, that a write goes without a receipt.
  void WarnUnguarded(const char* why);

  // Revokes the lease. Returns an empty Pending if there is none.
  core::Pending TidyUp(core::Task done);

 private:
  class Creation;

  void GrantLease(const core::Attempt& attempt);
  void ForgetLease(LeaseId lease);
  bool UseNextDirectory();

  core::Client client_;
  RpcClient& rpc_;
  HiddenKeys hidden_;
  std::vector<std::string> directories_;  // The first is in use.
  LeaseId lease_ = LeaseId::kNone;
  std::uint64_t created_ = 0;
  std::vector<Slot> idle_;
  core::TimePoint forbidden_until_{};
  std::vector<const char*> warnings_;
  core::Listeners<const std::optional<core::Failure>&> lease_waiters_;
  core::Pending granting_;
  core::Pending keeper_;
  std::map<std::string, core::Pending> retiring_;
};

}  // namespace muster::etcd
