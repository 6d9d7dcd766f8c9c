#pragma once

#include <memory>
#include <stop_token>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "muster/hold.h"
#include "recipes/acquisition.h"
#include "recipes/leased_key.h"

namespace muster::recipes {

// What is behind a Hold.
class HoldState {
 public:
  using Contender = absl::FunctionRef<std::unique_ptr<Acquisition>(const core::Client&)>;

  // Runs the acquisition that `contender` makes for `store.WithPrefix(prefix)`. Off the loop.
  static absl::StatusOr<Hold> Acquire(const Store& store, const std::string& prefix,
                                      const HoldOptions& options, Contender contender);

  // The same without blocking. `done` is a user's.
  static void AcquireAsync(const Store& store, const std::string& prefix,
                           const HoldOptions& options, Contender contender, Done<Hold> done);

  explicit HoldState(Store store) : store_(std::move(store)) {}

  const Store& store() const { return store_; }
  void set_fence(Condition fence) { fence_ = std::move(fence); }
  void Shutdown();

 private:
  friend class muster::Hold;

  core::Connection& connection() const;
  core::Pending Start(const std::string& prefix, const HoldOptions& options, Contender contender,
                      Done<core::Nothing> done);
  void Take(std::unique_ptr<LeasedKey> leased_key, const std::string& prefix);

  Store store_;
  // These do not change once there is a Hold.
  std::string key_;
  Lease lease_;
  Revision token_ = 0;
  Condition fence_;
  std::stop_source lost_;
  // On the loop.
  std::unique_ptr<LeasedKey> leased_key_;
  core::Pending changes_;
};

}  // namespace muster::recipes
