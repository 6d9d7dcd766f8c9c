// What a kind of store provides: single attempts. Retrying, views and watch resumption are above.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "io/loop.h"
#include "muster/store.h"

namespace muster::core {

class Connection;

// Why one attempt failed.
struct Failure {
  enum class Retry {
    kNever,
    kAfterPause,
    kNow,  // The cause is already dealt with: another member is in use, or a token was dropped.
  };

  absl::Status status{};
  Retry retry = Retry::kNever;
  bool maybe_applied = false;  // The request may have taken effect, or may yet.
  bool dropped = false;        // The client gave up on it early, to go elsewhere.
  std::string endpoint{};      // Or several, with ", " between.
  bool busy = false;           // The store answered that it has too much to do.
};

template <class T>
using Outcome = std::variant<T, Failure>;
template <class T>
using Reply = absl::AnyInvocable<void(Outcome<T>) &&>;

struct Attempt {
  Duration timeout{};  // For each round trip. The back end enforces it.
  int drops = 0;       // How many of this call's earlier attempts were dropped.
};

// The result of a request that has none.
struct Nothing {};

// Tells one life of a store from another: etcd's cluster id, or a server's incarnation. 0: unknown.
using Epoch = std::uint64_t;

struct ReadRequest {
  KeyRange range;
  Query query{};
  Revision revision = 0;  // 0: the latest.
  bool counted = true;    // False: the count is not needed, and may be too high.
};

struct Page {
  ListResult list{};
  Epoch epoch = 0;
};

// One transaction, across all its attempts. Destroying it abandons it.
class Write {
 public:
  virtual ~Write() = default;

  // Sends it or, if an earlier attempt's reply was lost, does what its Delivery asks. The Write
  // outlives the Pending, and may be destroyed from inside `reply`.
  virtual Pending Try(const Attempt& attempt, Reply<TxnResult> reply) = 0;

  // Whether some attempt, the one in flight included, may have applied or may yet.
  virtual bool in_doubt() const = 0;

  // The result, with details_lost, if the write is known to have applied though no reply was given.
  virtual std::optional<TxnResult> Salvage() { return std::nullopt; }
};

// What a watch needs of its events. A back end may send more.
struct EventNeeds {
  bool previous = false;
  std::optional<Event::Type> only{};
  bool large_values = false;  // They have been large, so a backlog had better come in pieces.
};

// Receives one attempt at a watch. It may destroy the watch's Pending from inside any call.
class WatchSink {
 public:
  virtual ~WatchSink() = default;
  virtual EventNeeds needs() const { return {}; }
  // Comes first. `current` is the revision that the server was at.
  virtual void OnCreated(Revision current, Epoch epoch) = 0;
  // Whole revisions, in order.
  virtual void OnEvents(std::vector<Event> events) = 0;
  // Every event up to `revision` has been delivered.
  virtual void OnProgress(Revision revision) = 0;
  // The server says the same, but may be wrong. This call destroys no watch.
  virtual void OnProgressClaimed(Revision /*revision*/) {}
  // Comes last. Missing history is CompactedError, and a new life of the store may be StoreReset.
  virtual void OnEnded(Failure failure) = 0;
};

// Every method is called on the connection's loop, the destructor too, and every reply is given
// there. Keys are whole: views are already applied. Ranges may be empty or inverted.
class Backend {
 public:
  virtual ~Backend() = default;

  // Called once, before any other method. Report changes with Connection::StateChanged.
  virtual void Start(Connection& connection) = 0;

  // Linearizable, unless the query allows otherwise.
  virtual Pending Read(const ReadRequest& request, const Attempt& attempt, Reply<Page> reply) = 0;

  // `txn` has passed CheckTxn. It may have no writes; it is then repeatable and never in doubt.
  virtual std::unique_ptr<Write> NewWrite(Txn txn, Delivery delivery) = 0;

  // AlreadyExists if the id is in use.
  virtual Pending Grant(Lease wanted, const Attempt& attempt, Reply<Lease> reply) = 0;
  // These three answer LeaseLostError for a lease that is gone.
  virtual Pending Refresh(LeaseId id, const Attempt& attempt, Reply<Lease> reply) = 0;
  virtual Pending Revoke(LeaseId id, const Attempt& attempt, Reply<Nothing> reply) = 0;
  virtual Pending TimeToLive(LeaseId id, bool keys, const Attempt& attempt,
                             Reply<LeaseInfo> reply) = 0;
  // In any order. The default is for a back end that cannot list them.
  virtual Pending ListLeases(Loop& loop, const Attempt& /*attempt*/,
                             Reply<std::vector<LeaseId>> reply) {
    return loop.Soon([reply = std::move(reply)]() mutable {
      std::move(reply)(Failure{.status = absl::UnimplementedError("this store lists no leases")});
    });
  }

  // Every event after the revision `after` or, if that is unset, after OnCreated's revision. Events
  // at or before `after` may come too. The attempt's timeout is for creation only.
  virtual Pending Watch(const KeyRange& range, std::optional<Revision> after,
                        const Attempt& attempt, WatchSink& sink) = 0;
  // Makes every watch hear of its progress soon, if all goes well.
  virtual void AskForProgress() {}

  virtual ConnectionState state() const = 0;

  // Whether past revisions stay readable until somebody compacts them. If they may go at any time,
  // a listing comes in one piece.
  virtual bool keeps_history() const { return false; }

  virtual std::size_t max_request_bytes() const { return std::size_t{1536} << 10; }

  // On an explicit Close, after all calls have ended: removes what the client itself keeps in the
  // store. It is cut short after a second. Returns an empty Pending if there is nothing to do.
  virtual Pending TidyUp(Task /*done*/) { return {}; }

  // After TidyUp, and perhaps again: lets go of the network. No request follows.
  virtual void Disconnect() {}
};

}  // namespace muster::core
