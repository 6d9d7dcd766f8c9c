// An in-memory store for tests, with a manual clock and a network that fails on demand.
//
// These are in namespace muster: a muster::testing would hide GoogleTest's.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "muster/memory_store.h"
#include "muster/store.h"

namespace muster {
namespace memory {
struct Simulation;
struct RouteHandle;
}  // namespace memory

// What goes wrong with one request. Only with kRefuse can the client tell that it did not apply.
enum class Fault {
  kRefuse,       // It is never sent.
  kLoseRequest,  // It is sent and never arrives.
  kLoseReply,    // It applies, and the reply is lost.
  kLateRequest,  // The client gives up on it, and it arrives later.
};

enum class RequestKind {
  kAny,
  kRead,   // Also a transaction with no writes.
  kWrite,  // A put, a delete, or a transaction with either.
  kLease,  // Grant, refresh, revoke and time-to-live.
  kWatch,  // The start of a watch.
};

struct InjectOptions {
  RequestKind kind = RequestKind::kAny;
  int count = 1;  // Of requests; a retry is one too.
  int skip = 0;   // Lets this many through first.
  // The client hears nothing until its attempt times out. Otherwise it sees the connection break
  // and tries again at once, so that a few faults in a row need no Advance.
  bool silent = false;
  Duration late_by{1'000};  // For kLateRequest.
};

// Lasting trouble. The chances, from 0 to 1, are for each request.
struct FaultRates {
  double refuse = 0;
  double lose_request = 0;
  double lose_reply = 0;  // Also for each batch of a watch's events, which breaks its stream.
  double late_request = 0;
  double silent = 0;             // The share of those faults that are as in InjectOptions::silent.
  Duration max_late_by{10'000};  // A late request is late by a random time, up to this.
  // Each request, reply and batch of events takes `delay`, and a random time up to `jitter` more.
  Duration delay{0};
  Duration jitter{0};
};

struct SimulatedTraffic {
  std::int64_t requests = 0;  // Sent, with retries.
  std::int64_t events = 0;    // Sent to watches.
};

// The way from one client, or from all, to the store. A client suffers the trouble of both. A
// copyable, thread-safe handle.
class SimulatedNetwork {
 public:
  // Makes the next requests fail. Injected faults queue up, and go before random ones.
  void Inject(Fault fault, const InjectOptions& options = {}) const;
  // Replaces the lasting trouble; SetFaultRates({}) ends it. A chance below 0 is never, and one
  // above 1 always.
  void SetFaultRates(const FaultRates& faults) const;

  // Breaks the connection, and refuses new requests. Those under way may still apply.
  void Partition() const;
  // Leaves the connection open and holds everything on it, as when a process is frozen.
  void Stall() const;
  // Ends a partition or a stall. What was held arrives, even if the client has given up on it.
  void Heal() const;

  SimulatedTraffic traffic() const;

 private:
  friend class SimulatedClient;
  friend class SimulatedStore;
  explicit SimulatedNetwork(std::shared_ptr<const memory::RouteHandle> handle);

  std::shared_ptr<const memory::RouteHandle> handle_;
};

// One connection to a SimulatedStore. Copying it to a Store is safe.
class SimulatedClient final : public Store {
 public:
  SimulatedNetwork network() const { return network_; }

 private:
  friend class SimulatedStore;
  SimulatedClient(Store store, SimulatedNetwork network);

  SimulatedNetwork network_;
};

struct SimulationOptions {
  // With the manual clock and calls from one thread, it fixes every random choice: faults, delays,
  // backoff and lease ids.
  std::uint64_t seed = 1;
  // Time stands still except in Advance: for leases, timeouts and backoff alike. A call that needs
  // time to pass blocks until another thread advances it.
  bool manual_clock = true;
  MemoryStoreOptions store{};
};

struct SimulatedClientOptions {
  RetryPolicy retry{};
};

// A copyable, thread-safe handle. Its clients may outlive it.
class SimulatedStore {
 public:
  explicit SimulatedStore(const SimulationOptions& options = {});

  // A connection of its own, as another process would have.
  SimulatedClient Connect(const SimulatedClientOptions& options = {}) const;
  // What all clients go through, those that connect later too.
  SimulatedNetwork network() const;

  // Moves the manual clock on, running everything that falls due at its own moment. With the real
  // clock it sleeps.
  void Advance(Duration by) const;
  Duration elapsed() const;

  // Waits until at least `calls` blocking calls, on other threads, can go no further without time
  // passing or somebody else acting. DeadlineExceeded after `limit` of real time.
  absl::Status WaitUntilParked(int calls = 1, Duration limit = Duration(30'000)) const;
  // Waits until the callbacks that are due have run. DeadlineExceeded after `limit` of real time
  // for any one client.
  absl::Status FlushCallbacks(Duration limit = Duration(30'000)) const;

  // Ends the lease as if its time had run out. IsLeaseLost if there is none.
  absl::Status ExpireLease(LeaseId id) const;
  // Forgets all events so far: a watch that is behind finds its history gone.
  void Compact() const;
  // Replaces the store with an empty one. Connections break, and revisions start again.
  void Reset() const;

 private:
  std::shared_ptr<memory::Simulation> simulation_;
};

}  // namespace muster
