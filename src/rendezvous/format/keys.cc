#include "rendezvous/format/keys.h"

#include <charconv>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/percent.h"
#include "rendezvous/format/limits.h"

namespace muster::rendezvous {

std::string Escape(std::string_view name) { return core::PercentEncode(name); }

std::optional<std::string> Unescape(std::string_view segment) {
  std::string name;
  for (std::size_t i = 0; i < segment.size(); ++i) {
    unsigned char byte = segment[i];
    if (byte == '%' && i + 2 < segment.size()) {
      std::from_chars(segment.data() + i + 1, segment.data() + i + 3, byte, 16);
      i += 2;
    }
    name += static_cast<char>(byte);
  }
  if (name.empty() || name.size() > kMaxNameBytes || Escape(name) != segment) return std::nullopt;
  return name;
}

std::string JobPrefix(std::string_view job) { return std::string(kJobsPrefix) + Escape(job) + "/"; }

std::string MemberKey(std::string_view name) { return std::string(kMembersPrefix) + Escape(name); }

std::string TakenKey(std::string_view name) { return "taken/" + Escape(name); }

std::string ReplacedKey(LeaseId lease) {
  return absl::StrCat(std::string(kReplacedPrefix), absl::Hex(static_cast<std::int64_t>(lease)));
}

std::string WorkingKey(std::string_view name) { return std::string(kWorkingPrefix) + Escape(name); }

std::string AsideKey(std::string_view name) { return std::string(kAsidePrefix) + Escape(name); }

std::string SavingKey(std::string_view name) { return std::string(kSavingPrefix) + Escape(name); }

std::string ActivityKey(WorkerActivity::Kind kind) {
  return std::string(kActivityPrefix).append(ToString(kind));
}

std::string PastRoundKey(std::int64_t generation) {
  return absl::StrCat(std::string(kPastRoundsPrefix), absl::Dec(generation, absl::kZeroPad19));
}

std::string StacksPrefix(std::int64_t generation) {
  return absl::StrCat("x/stacks/", absl::Dec(generation, absl::kZeroPad19), "/");
}

std::string FinishedKey(int rank) { return std::string(kFinishedPrefix) + std::to_string(rank); }

std::string LogKey(std::int64_t sequence) {
  return std::string(kLogPrefix) + absl::StrFormat("%02d", sequence % kMaxEvents);
}

std::string RosterKey(std::int64_t generation) {
  return absl::StrCat(std::string(kRostersPrefix), absl::Dec(generation, absl::kZeroPad19));
}

std::string DataPrefix(std::int64_t generation) {
  return absl::StrCat("data/", absl::Dec(generation, absl::kZeroPad19), "/");
}

std::string RunPrefix(std::int64_t run) {
  return absl::StrCat(std::string(kRunsPrefix), absl::Dec(run, absl::kZeroPad19), "/");
}

std::string RunEndKey(std::int64_t run) { return RunPrefix(run) + "end"; }
std::string FirstFailureKey(std::int64_t run) { return RunPrefix(run) + "first-failure"; }
std::string LastFailureKey(std::int64_t run) { return RunPrefix(run) + "last-failure"; }

std::optional<int> RankIn(std::string_view key, std::string_view prefix) {
  if (!key.starts_with(prefix)) return std::nullopt;
  key.remove_prefix(prefix.size());
  int rank = -1;
  std::from_chars(key.data(), key.data() + key.size(), rank);
  if (rank < 0 || key != std::to_string(rank)) return std::nullopt;
  return rank;
}

}  // namespace muster::rendezvous
