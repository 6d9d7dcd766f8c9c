#include "rendezvous/protocol/member_table.h"

#include <utility>

#include "rendezvous/format/keys.h"
#include "rendezvous/format/names.h"

namespace muster::rendezvous {

MemberTable MemberTable::Of(const core::View& keys, const std::vector<KeyValue>& kvs) {
  MemberTable table;
  for (const KeyValue& kv : kvs) table.Put(keys, kv, std::nullopt);
  return table;
}

void MemberTable::Put(const core::View& keys, const KeyValue& kv,
                      std::optional<core::TimePoint> now) {
  const std::optional<int> rank = RankIn(kv.key, kFinishedPrefix);
  if (rank && kv.value.empty()) finished[*rank] = kv.mod_revision;
  if (kv.key.starts_with(kSavingPrefix)) saving[kv.key] = kv.mod_revision;
  if (!kv.key.starts_with(kMembersPrefix)) return;
  const auto name = Unescape(std::string_view(kv.key).substr(kMembersPrefix.size()));
  absl::StatusOr<MemberRecord> record = Decode<MemberRecord>(keys, kv);
  if (!name || !record.ok()) {
    Delete(kv.key);
    damaged[kv.key] =
        name ? record.status() : Damaged(keys, kv.key, "its key holds no node's name");
    return;
  }
  damaged.erase(kv.key);
  Member& member = members[*name];
  if (member.record.incarnation != record->incarnation) member.arrived = now;
  member.name = *name;
  member.record = *std::move(record);
  member.revision = kv.mod_revision;
}

void MemberTable::Delete(const std::string& key) {
  if (const auto rank = RankIn(key, kFinishedPrefix)) finished.erase(*rank);
  saving.erase(key);
  if (!key.starts_with(kMembersPrefix)) return;
  damaged.erase(key);
  if (const auto name = Unescape(std::string_view(key).substr(kMembersPrefix.size()))) {
    members.erase(*name);
  }
}

const Member* MemberTable::Find(const std::string& name) const {
  const auto found = members.find(name);
  return found == members.end() ? nullptr : &found->second;
}

Members MemberTable::Applicants(const State& state, const Refusals& refusals) const {
  std::set<Revision> refused;
  for (const Refusal& refusal : refusals) {
    for (int i = 0; i < refusal.records.size(); ++i) refused.insert(refusal.records.at(i));
  }
  Members applicants;
  for (const auto& [name, member] : members) {
    if (member.record.run == state.next_run() &&
        member.record.generation >= state.next_generation() && !refused.contains(member.revision)) {
      applicants.push_back(&member);
    }
  }
  return applicants;
}

Members MemberTable::Awaited(const State& open, const RanksByName& last_round) const {
  const bool follows_failure = open.last_sealed == 0 && !open.last_run_completed;
  Members awaited;
  for (const auto& [name, member] : members) {
    const MemberRecord& record = member.record;
    if (follows_failure ? record.run < open.run && record.generation < open.generation
                        : record.generation == open.last_sealed && last_round.contains(name)) {
      awaited.push_back(&member);
    }
  }
  return awaited;
}

bool MemberTable::IsSaving(const Member& member) const {
  const auto mark = saving.find(SavingKey(member.name));
  return mark != saving.end() && mark->second > member.revision;
}

std::set<int> MemberTable::FinishedRanks(const State& sealed) const {
  std::set<int> ranks;
  for (const auto& [rank, marked] : finished) {
    if (rank < sealed.members.size() && marked > sealed.revision) ranks.insert(rank);
  }
  return ranks;
}

std::string NamesOf(const Members& members) {
  std::vector<std::string> names;
  for (const Member* member : members) names.push_back(member->name);
  SortNaturally(names);
  return ShowList(names);
}

}  // namespace muster::rendezvous
