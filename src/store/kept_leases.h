// Passes what any call learns about a lease to whoever keeps it alive on the same connection.
#pragma once

#include <map>
#include <memory>

#include "io/loop.h"
#include "muster/kv.h"

namespace muster::core {

// On the loop.
class KeptLeases {
 public:
  class Keeper {
   public:
    virtual ~Keeper() = default;
    virtual void Lose() = 0;        // Takes it off the list. May destroy any keeper.
    virtual void RefreshNow() = 0;  // Destroys none.
  };

  Pending Add(LeaseId id, Keeper& keeper) {
    return Pending(
        [keepers = keepers_, entry = keepers_->emplace(id, &keeper)] { keepers->erase(entry); });
  }

  void TellGone(LeaseId id) {
    for (auto found = keepers_->find(id); found != keepers_->end(); found = keepers_->find(id)) {
      found->second->Lose();
    }
  }

  // For news that some are gone, when it does not say which.
  void Refresh(LeaseId id) {
    for (auto [next, end] = keepers_->equal_range(id); next != end; ++next) {
      next->second->RefreshNow();
    }
  }
  // After a reset of the store.
  void RefreshAll() {
    ++resets_;
    for (const auto& [id, keeper] : *keepers_) keeper->RefreshNow();
  }

  int resets() const { return resets_; }

 private:
  int resets_ = 0;
  using Map = std::multimap<LeaseId, Keeper*>;
  std::shared_ptr<Map> keepers_ = std::make_shared<Map>();  // A Pending may outlive this.
};

}  // namespace muster::core
