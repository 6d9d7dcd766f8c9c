#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "io/loop.h"
#include "muster/hold.h"
#include "recipes/leased_key.h"
#include "store/client.h"

namespace muster::recipes {

// One call that gets a key on a lease. A subclass contends for the key; this supplies the lease,
// starts again if one of its own is lost, enforces the call's limits, and withdraws on failure. On
// the loop.
class Acquisition {
 public:
  // The leased key has to stay on the loop.
  using Handler = Done<std::unique_ptr<LeasedKey>>;

  explicit Acquisition(const core::Client& client)
      : first_client_(client), client_(client.Persistent()) {}
  Acquisition(const Acquisition&) = delete;
  Acquisition& operator=(const Acquisition&) = delete;
  virtual ~Acquisition() = default;

  static core::Pending Run(std::unique_ptr<Acquisition> acquisition, const HoldOptions& options,
                           Handler done);

 protected:
  // Starts from the beginning, with a fresh leased key. It ends by calling Win or Fail.
  virtual void Contend() = 0;
  // Cancels what Contend started.
  virtual void Halt() = 0;
  // What follows "waiting for".
  virtual std::string Awaited() const = 0;

  // Its requests never give up; the call's limits cancel them.
  const core::Client& client() const { return client_; }
  LeasedKey& leased_key() { return *leased_key_; }

  // These two may destroy this. Call LeasedKey::Guard before Win.
  void Win();
  void Fail(const absl::Status& why);

 private:
  void Grant(const core::Client& client, const CallOptions& call);
  void JoinSession();
  void Begin(std::unique_ptr<LeasedKey> leased_key);
  void StartAgain(const absl::Status& why);
  void Withdraw(const absl::Status& why);

  core::Client first_client_;
  core::Client client_;
  std::chrono::seconds ttl_{};
  std::shared_ptr<core::SharedLease> session_;  // Null if it grants its own lease.
  Handler done_;
  bool won_ = false;
  std::unique_ptr<LeasedKey> leased_key_;
  core::Pending changes_;
  core::Pending request_;
  core::Pending limit_;
};

// The key that the read at `step` of a transaction found, or null.
const KeyValue* Found(const TxnResult& result, std::size_t step);

}  // namespace muster::recipes
