// A job's past rounds and stacks. They can be large, so they are no part of its status.
#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/terminal.h"
#include "base/text.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/format/records.h"
#include "rendezvous/options.h"
#include "store/access.h"

namespace muster {
namespace {

template <class Record>
absl::StatusOr<std::vector<Record>> ReadAll(const Store& store, std::string_view job,
                                            std::string_view prefix, const CallOptions& call) {
  if (absl::Status check = rendezvous::CheckName("the job id", job); !check.ok()) return check;
  const Store in_job = store.WithPrefix(rendezvous::JobPrefix(job));
  const absl::StatusOr<ListResult> list = in_job.List(KeyRange::Prefix(prefix), {.call = call});
  if (!list.ok()) return list.status();
  std::vector<Record> records;
  for (const KeyValue& kv : list->kvs) {
    auto record = rendezvous::Decode<Record>(core::Access::ClientOf(in_job).view(), kv);
    if (!record.ok()) return record.status();
    records.push_back(*std::move(record));
  }
  return records;
}

// "0-2, 5"
std::string ShowRanks(const std::vector<int>& ranks) {
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] - 1LL == ranks[last]) ++last;
    runs.push_back(absl::StrCat(ranks[first], last > first ? absl::StrCat("-", ranks[last]) : ""));
  }
  return absl::StrJoin(runs, ", ");
}

}  // namespace

std::vector<StackGroup> GroupStacks(const std::vector<StackGroup>& stacks) {
  std::map<std::string, std::vector<int>> ranks_of;
  for (const auto& [ranks, stack] : stacks) {
    if (!ranks.empty()) ranks_of[stack].insert(ranks_of[stack].end(), ranks.begin(), ranks.end());
  }
  std::vector<StackGroup> groups;
  for (auto& [stack, ranks] : ranks_of) {
    std::sort(ranks.begin(), ranks.end());
    groups.push_back({std::move(ranks), stack});
  }
  std::sort(groups.begin(), groups.end(), [](const StackGroup& a, const StackGroup& b) {
    return std::pair(a.ranks.size(), a.ranks[0]) < std::pair(b.ranks.size(), b.ranks[0]);
  });
  return groups;
}

std::string ToString(const StackGroup& group) {
  std::string text =
      absl::StrCat(group.ranks.size() == 1 ? "rank " : "ranks ", ShowRanks(group.ranks), ":");
  for (const auto line : absl::StrSplit(group.stack, '\n', absl::SkipEmpty())) {
    absl::StrAppend(&text, "\n  | ", core::Harmless(core::ToStd(line)));
  }
  return text;
}

absl::StatusOr<std::vector<PastRound>> GetPastRounds(const Store& store, std::string_view job,
                                                     const CallOptions& options) {
  return ReadAll<PastRound>(store, job, rendezvous::kPastRoundsPrefix, options);
}

absl::StatusOr<std::vector<StackGroup>> GetStacks(const Store& store, std::string_view job,
                                                  const RestartCause& cause,
                                                  const CallOptions& options) {
  const auto nodes =
      ReadAll<rendezvous::Stacks>(store, job, rendezvous::StacksPrefix(cause.generation), options);
  if (!nodes.ok()) return nodes.status();
  std::vector<StackGroup> groups;
  for (const auto& node : *nodes)
    groups.insert(groups.end(), node.groups.begin(), node.groups.end());
  groups = GroupStacks(groups);
  if (cause.kind == RestartCause::Kind::kHang) {
    std::stable_partition(groups.begin(), groups.end(), [&](const StackGroup& group) {
      return std::binary_search(group.ranks.begin(), group.ranks.end(), cause.rank);
    });
  }
  return groups;
}

}  // namespace muster
