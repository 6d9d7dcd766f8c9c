#include "rendezvous/floor.h"

#include <utility>

#include "rendezvous/layout.h"

namespace muster::rendezvous {

void Floor::Put(const core::Client& client, const KeyValue& kv,
                std::optional<core::TimePoint> now) {
  if (const auto rank = RankIn(kv.key, kFinishedPrefix)) finished[*rank] = kv.mod_revision;
  if (!kv.key.starts_with(kMembersPrefix)) return;
  const absl::StatusOr<std::string> name = MemberName(client, kv);
  absl::StatusOr<MemberRecord> record = Decode<MemberRecord>(client, kv);
  if (!name.ok() || !record.ok()) {
    Delete(kv.key);
    damaged[kv.key] = name.ok() ? record.status() : name.status();
    return;
  }
  damaged.erase(kv.key);
  Member& member = members[*name];
  if (member.record.incarnation != record->incarnation) member.arrived = now;
  member.name = *name;
  member.record = *std::move(record);
  member.revision = kv.mod_revision;
}

void Floor::Delete(const std::string& key) {
  if (const auto rank = RankIn(key, kFinishedPrefix)) finished.erase(*rank);
  if (!key.starts_with(kMembersPrefix)) return;
  damaged.erase(key);
  if (const auto name = Unescape(std::string_view(key).substr(kMembersPrefix.size()))) {
    members.erase(*name);
  }
}

const Member* Floor::Find(const std::string& name) const {
  const auto found = members.find(name);
  return found == members.end() ? nullptr : &found->second;
}

}  // namespace muster::rendezvous
