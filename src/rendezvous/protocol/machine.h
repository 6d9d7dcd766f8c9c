// What NodeMachine and CoordinatorMachine have in common. They are plain values, with no thread,
// clock or store: they ask for requests and timers as actions, and get the answers as events.
#pragma once

#include <chrono>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "base/task.h"
#include "rendezvous/protocol/transitions.h"

namespace muster::rendezvous {

using core::TimePoint;

struct Now {
  TimePoint steady{};
  WallTime wall{};
};

// What a request or a timer is for. A machine has one under way for each purpose, at most.
enum class Purpose {
  // A node, about its session.
  kClaimDelay,
  kClaim,
  kFreezeCheck,
  kDiagnose,
  kReopenSession,
  kRevokeOwnLease,
  kEvictNamesake,
  kActivityDelay,
  kWriteActivity,
  // A node, to choose its run.
  kReadMarks,
  kAwaitEnd,
  kWriteLateEnd,
  kReadEndTime,
  kReadEndAge,
  kAwaitWholeSecond,
  kConfirmEnd,
  // A node, to join and to finish.
  kGrantMarkLease,
  kPutRecord,
  kReadRoster,
  kConfirmRecord,
  kMarkFinished,
  kMarkByDelete,
  kMarkLater,
  kCheckFinished,
  kComplete,
  // The coordinator.
  kDecide,
  kReadLastRound,
  kGrantJobLease,
  kPackRoster,
  kWrite,
  kHoldStep,
  kHoldProbe,
  kReadProgress,
  kProgressDelay,
  kWriteProgress,
  kReadTakenNames,
  kRevokeOldLease,
};

namespace request {

struct Timer {
  TimePoint at;
};
struct Grant {
  std::chrono::seconds ttl;
};
struct Revoke {
  LeaseId lease;
};
struct TimeToLive {
  LeaseId lease;
};
// Packing and unpacking a roster is slow, so the driver does it away from the heartbeats.
struct ReadRoster {
  std::int64_t generation;
};
struct PackRoster {
  Roster roster;
};

}  // namespace request

// Every Txn here is safe to repeat, and is repeated until it has an answer.
using Request = std::variant<Txn, Ending, request::Timer, request::Grant, request::Revoke,
                             request::TimeToLive, request::ReadRoster, request::PackRoster>;

struct StoredRoster {
  std::shared_ptr<const KeyValue> kv{};  // Null if there is none.
  absl::StatusOr<Roster> roster = Roster();
};

// The member that goes with the request is set.
struct Reply {
  TxnResult txn{};
  LeaseInfo lease{};
  StoredRoster stored{};
  std::string packed{};
};

namespace action {

struct Ask {  // It cancels an earlier one for the same purpose.
  Purpose purpose;
  Request request;
};
struct Cancel {
  Purpose purpose;
};

}  // namespace action

namespace event {

struct Answer {
  Purpose purpose;
  absl::StatusOr<Reply> reply;
};

}  // namespace event

template <class Action>
class Machine {
 protected:
  void Do(Action action) { actions_.push_back(std::move(action)); }
  void Ask(Purpose purpose, Request request) {
    awaited_.insert(purpose);
    Do(action::Ask{purpose, std::move(request)});
  }
  void SetTimer(Purpose purpose, Duration wait) {
    Ask(purpose, request::Timer{core::Later(now_.steady, wait)});
  }
  void Cancel(Purpose purpose) {
    if (awaited_.erase(purpose) > 0) Do(action::Cancel{purpose});
  }
  bool Awaits(Purpose purpose) const { return awaited_.contains(purpose); }
  // False for an answer that nobody waits for any more.
  bool Accept(const event::Answer& answer) { return awaited_.erase(answer.purpose) > 0; }
  std::vector<Action> TakeActions() { return std::exchange(actions_, {}); }

  Now now_;  // Of the Step under way.

 private:
  std::set<Purpose> awaited_;
  std::vector<Action> actions_;
};

}  // namespace muster::rendezvous
