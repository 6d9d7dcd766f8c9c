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
    virtual void Lose() = 0;        // May destroy any keeper.
    virtual void RefreshNow() = 0;  // Destroys none.
  };

  Pending Add(LeaseId id, Keeper& keeper) {
    (*keepers_)[id] = &keeper;
    return Pending([keepers = keepers_, id] { keepers->erase(id); });
  }

  void TellGone(LeaseId id) {
    if (const auto found = keepers_->find(id); found != keepers_->end()) found->second->Lose();
  }

  // For news that some are gone, when it does not say which.
  void Refresh(LeaseId id) {
    if (const auto found = keepers_->find(id); found != keepers_->end())
      found->second->RefreshNow();
  }
  void RefreshAll() {
    for (const auto& [id, keeper] : *keepers_) keeper->RefreshNow();
  }

 private:
  using Map = std::map<LeaseId, Keeper*>;
  std::shared_ptr<Map> keepers_ = std::make_shared<Map>();  // A Pending may outlive this.
};

}  // namespace muster::core
