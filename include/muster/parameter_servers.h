// A fixed number of servers, each with an index that outlives the process that has it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "muster/hold.h"
#include "muster/store.h"

namespace muster {

struct ParameterServer {
  int index = 0;
  std::string address{};       // "host:port"
  Revision fencing_token = 0;  // As its Hold has: new after a restart, even at the same address.

  friend bool operator==(const ParameterServer&, const ParameterServer&) = default;
};

// Once lost it stays lost, since another server may have the index: claim again.
class IndexClaim final : public Hold {
 public:
  int index() const { return index_; }

 private:
  friend class ParameterServers;
  IndexClaim(Hold hold, int index);

  int index_;
};

// The count is stored at "/ps_desired", and each address at "/ps/<index>". White space around
// either is ignored. A count that is not from 1 to 32,768, or an address that is not "host:port",
// is an InvalidArgument that quotes it. A wait that times out is DeadlineExceeded, and says what
// was missing. A copyable, thread-safe handle.
class ParameterServers {
 public:
  explicit ParameterServers(Store store);

  // Waits for somebody to put the count; muster never writes it.
  absl::StatusOr<int> WaitForCount(const CallOptions& options = {}) const;

  // Waits until every index below the count has a server, and lists those, in order and as they
  // were at one revision.
  absl::StatusOr<std::vector<ParameterServer>> WaitForAll(const CallOptions& options = {}) const;

  // Calls back with each new complete listing, and not at all while one has a hole. A slow callback
  // skips to the latest. After an InvalidArgument it goes on, so that the key can be put right; any
  // other error is the last call. See Done for the thread.
  Subscription Subscribe(
      absl::AnyInvocable<void(absl::StatusOr<std::vector<ParameterServer>>)> callback) const;

  // Takes the lowest free index, waiting for the count and for an index to come free. Fails, and
  // withdraws, as Lock::Acquire does; InvalidArgument if none is free and one holds no address.
  absl::StatusOr<IndexClaim> Claim(std::string_view address, const HoldOptions& options = {}) const;

 private:
  Store store_;
};

}  // namespace muster
