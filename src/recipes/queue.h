// The queue behind locks and elections, in etcd's layout: each contender has the key
// "<name>/<its lease id, in hex>", and the one that was created first is the holder. On a
// session, which several contenders may share, random hex digits follow the id.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/hold.h"
#include "muster/store.h"

namespace muster::recipes {

// How a lock's value begins. Any other value is the application's, and is kept out of messages.
inline constexpr const char* kOwnerNote = "pid ";

struct QueueRequest {
  const char* kind = "";  // "lock" or "election", for messages.
  std::string name{};
  std::string value{};
};

// `key` is what follows "<name>/". One that has a further slash is in another name's queue.
bool IsContender(std::string_view key);
// DataLoss, naming `whole_key`, for a contender that no lock or election wrote: it might never go,
// and its value is no leader's. `kv.key` is as for IsContender.
absl::Status CheckContender(const KeyValue& kv, std::string_view whole_key);

// All are off the loop. The last gives nothing instead of waiting behind anybody.
absl::StatusOr<Hold> WaitInQueue(const Store& store, const QueueRequest& request,
                                 const HoldOptions& options);
void WaitInQueueAsync(const Store& store, const QueueRequest& request, const HoldOptions& options,
                      Done<Hold> done);
absl::StatusOr<std::optional<Hold>> TryQueue(const Store& store, const QueueRequest& request,
                                             HoldOptions options);

}  // namespace muster::recipes
