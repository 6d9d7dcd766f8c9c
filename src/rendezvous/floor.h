// The nodes that hold a lease, as the chair or a reader sees them.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "io/loop.h"
#include "rendezvous/records.h"

namespace muster::rendezvous {

struct Member {
  std::string name{};
  MemberRecord record{};
  Revision revision = 0;
  std::optional<core::TimePoint> arrived{};  // Unset: it was there before the watch began.
};

struct Floor {
  // These ignore keys that are neither a member's record nor its word that it has finished.
  void Put(const core::Client& client, const KeyValue& kv, std::optional<core::TimePoint> now);
  void Delete(const std::string& key);

  const Member* Find(const std::string& name) const;

  std::map<std::string, Member> members{};        // By name.
  std::map<std::string, absl::Status> damaged{};  // By key.
  std::map<int, Revision> finished{};             // By rank: when it said so.
  Revision revision = 0;
};

}  // namespace muster::rendezvous
