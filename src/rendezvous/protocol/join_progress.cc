#include "rendezvous/protocol/join_progress.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "rendezvous/format/limits.h"
#include "rendezvous/format/names.h"

namespace muster {
namespace rendezvous {
namespace {

using Names = std::vector<std::string>;
using NameSet = std::set<std::string>;

Names FirstFew(Names names) {
  SortNaturally(names);
  names.resize(std::min(names.size(), kMaxListedNames));
  return names;
}

Names Without(const Names& names, const NameSet& left_out) {
  NameSet rest;
  for (const std::string& name : names) {
    if (!left_out.contains(name)) rest.insert(name);
  }
  return {rest.begin(), rest.end()};
}

void SetMissing(Progress& progress, Names missing) {
  progress.missing_count = static_cast<int>(missing.size());
  progress.missing = FirstFew(std::move(missing));
}

// Only if all ask for a rank does a rank that nobody asks for stand for a node.
Names MissingRanks(const Members& applicants, int max_peers) {
  std::set<int> asked;
  for (const Member* applicant : applicants) {
    if (!applicant->record.rank) return {};
    asked.insert(*applicant->record.rank);
  }
  Names missing;
  for (int rank = 0; rank < max_peers && !asked.empty(); ++rank) {
    if (!asked.contains(rank)) missing.push_back(absl::StrCat("rank ", rank));
  }
  return missing;
}

// If none of the last round is here, these are other nodes, and it says nothing about them.
Names MissingMembers(const RanksByName& last_round, const NameSet& came) {
  Names missing;
  for (const auto& [name, rank] : last_round) {
    if (!came.contains(name)) missing.push_back(name);
  }
  return missing.size() < last_round.size() ? missing : Names();
}

std::string Count(int count, const Progress& progress) {
  std::string text = absl::StrCat(count, "/", progress.max_peers);
  if (progress.min_peers < progress.max_peers) {
    absl::StrAppend(&text, " (at least ", progress.min_peers, ")");
  }
  if (progress.missing_count > 0) {
    absl::StrAppend(&text, ", missing ", ShowList(progress.missing, progress.missing_count));
  }
  return text;
}

}  // namespace

Progress CountArrivals(const MasterOptions& options, const Members& applicants,
                       const RanksByName& last_round, const Progress& earlier) {
  NameSet came;
  for (const Member* applicant : applicants) came.insert(applicant->name);
  Names seen = earlier.names;
  seen.insert(seen.end(), earlier.gone.begin(), earlier.gone.end());
  Progress progress{.present = static_cast<int>(came.size()),
                    .min_peers = options.min_peers,
                    .max_peers = options.max_peers,
                    .names = FirstFew({came.begin(), came.end()}),
                    .gone = FirstFew(Without(seen, came))};
  came.insert(progress.gone.begin(), progress.gone.end());

  Names missing = Without(options.expected, came);
  if (options.expected.empty()) {
    missing = MissingMembers(last_round, came);
    if (missing.empty()) missing = MissingRanks(applicants, options.max_peers);
  }
  SetMissing(progress, std::move(missing));
  return progress;
}

Progress WithExpected(Progress progress, const Names& expected) {
  if (expected.empty() || std::ssize(progress.names) < progress.present) return progress;
  NameSet came(progress.names.begin(), progress.names.end());
  came.insert(progress.gone.begin(), progress.gone.end());
  SetMissing(progress, Without(expected, came));
  return progress;
}

std::string DescribeShortfall(const Progress& progress) {
  if (progress.spare) return ToString(progress);
  // Nodes with one deadline give up one after another, and should all tell the same story.
  const int came = progress.present + static_cast<int>(progress.gone.size());
  if (came >= progress.min_peers || progress.gone.empty()) {
    return absl::StrCat(ToString(progress),
                        "; present: ", ShowList(progress.names, progress.present));
  }
  Names names = progress.names;
  names.insert(names.end(), progress.gone.begin(), progress.gone.end());
  SortNaturally(names);
  return absl::StrCat(Count(came, progress), "; came: ", ShowList(names, came),
                      "; gone again: ", ShowList(progress.gone));
}

}  // namespace rendezvous

std::string ToString(const Progress& progress) {
  std::string text = rendezvous::Count(progress.present, progress);
  if (progress.spare) return text + " are running, and this node is waiting for a place";
  if (!progress.gone.empty())
    absl::StrAppend(&text, "; gone: ", rendezvous::ShowList(progress.gone));
  return text;
}

}  // namespace muster
