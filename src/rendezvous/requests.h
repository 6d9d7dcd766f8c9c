// Carries out the requests and timers that a machine asks for. `client` is in the job.
#pragma once

#include <functional>
#include <map>
#include <utility>

#include "rendezvous/protocol/machine.h"
#include "store/client.h"

namespace muster::rendezvous {

inline Now NowOn(const core::Loop& loop) { return {loop.Now(), loop.WallNow()}; }

// Each is also used without a machine.
core::Pending Send(const core::Client& client, Txn txn, const CallOptions& call,
                   Done<TxnResult> done);
core::Pending Send(const core::Client& client, Ending ending, const CallOptions& call,
                   Done<TxnResult> done);
core::Pending ReadRoster(const core::Client& client, std::int64_t generation,
                         const CallOptions& call, Done<StoredRoster> done);

class Requests {
 public:
  // `on_answer` may destroy this.
  explicit Requests(std::function<void(event::Answer)> on_answer)
      : on_answer_(std::move(on_answer)) {}

  void Start(const core::Client& client, action::Ask ask, const CallOptions& call = {});
  void Cancel(Purpose purpose) { under_way_.erase(purpose); }

 private:
  std::function<void(event::Answer)> on_answer_;
  std::map<Purpose, core::Pending> under_way_;
};

}  // namespace muster::rendezvous
