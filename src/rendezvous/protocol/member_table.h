// The nodes that hold a lease, as the coordinator or a reader sees them.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/task.h"
#include "rendezvous/format/records.h"

namespace muster::rendezvous {

struct Member {
  std::string name{};
  MemberRecord record{};
  Revision revision = 0;
  std::optional<core::TimePoint> arrived{};  // Unset: it was there before the watch began.
};
using Members = std::vector<const Member*>;
using RanksByName = std::map<std::string, int>;

struct MemberTable {
  static MemberTable Of(const core::View& keys, const std::vector<KeyValue>& kvs);

  // These ignore keys that are neither a node's record nor one of its marks.
  void Put(const core::View& keys, const KeyValue& kv, std::optional<core::TimePoint> now);
  void Delete(const std::string& key);

  const Member* Find(const std::string& name) const;
  // Those who ask for the next round and have not been refused.
  Members Applicants(const State& state, const Refusals& refusals) const;
  // Those who may still have workers: the last round's members who have yet to come back, and the
  // nodes of a run that failed, who leave once they have stopped theirs.
  Members Awaited(const State& open, const RanksByName& last_round) const;
  // It has given notice, and has not synced since.
  bool IsSaving(const Member& member) const;
  // Who has finished in this round. The table may lag, and hold the marks of an earlier one.
  std::set<int> FinishedRanks(const State& sealed) const;

  std::map<std::string, Member> members{};        // By name.
  std::map<std::string, absl::Status> damaged{};  // By key.
  std::map<int, Revision> finished{};             // By rank: when it said so.
  std::map<std::string, Revision> saving{};       // By key, likewise.
  Revision revision = 0;
};

// It was in the last round, and has held its lease ever since.
inline bool IsIncumbent(const State& state, const Member& member) {
  return state.last_sealed != 0 && member.record.member_of == state.last_sealed;
}

// For messages: "a, b, c and 5 more".
std::string NamesOf(const Members& members);

}  // namespace muster::rendezvous
