// A job's keys, as seen from inside its prefix. docs/formats.md says what each holds.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "muster/job.h"
#include "muster/kv.h"

namespace muster::rendezvous {

inline constexpr std::string_view kJobsPrefix = "/muster/v1/jobs/";

// Keys that must be seen in order share a watch, and so a prefix. Every node watches these, its
// view.
inline constexpr std::string_view kViewPrefix = "state";
inline constexpr std::string_view kStateKey = "state";
inline constexpr std::string_view kCoordinatorKey = "state-chair";
inline constexpr std::string_view kRefusalsKey = "state-refusals";
// A full store takes deletes but no puts. So this is put with a seal, and completes the job if it
// is deleted. A key under kWorkingPrefix does the same for one member's part.
inline constexpr std::string_view kUnfinishedKey = "state-unfinished";
// On the lease of a node whose name was taken, and which may still have workers.
inline constexpr std::string_view kReplacedPrefix = "state-replaced/";
// The nodes that take no rank. A Note says why, as one of the two words below.
inline constexpr std::string_view kAsidePrefix = "state-aside/";
inline constexpr std::string_view kQuarantined = "quarantined";
inline constexpr std::string_view kDrained = "drained";
inline constexpr std::string_view kActivityPrefix = "state-activity/";
// Just below the view, so that a node can widen its watch to get rosters along with their seals.
inline constexpr std::string_view kRostersPrefix = "roster/";
// Only the coordinator watches these.
inline constexpr std::string_view kMemberTablePrefix = "m";
inline constexpr std::string_view kMembersPrefix = "m/";
inline constexpr std::string_view kFinishedPrefix = "m-done/";
inline constexpr std::string_view kSavingPrefix = "m-saving/";

inline constexpr std::string_view kTicketKey = "n";
inline constexpr std::string_view kProgressKey = "attendance";
inline constexpr std::string_view kNoteKey = "note";
inline constexpr std::string_view kLogPrefix = "log/";
inline constexpr std::string_view kRunsPrefix = "outcome/";
inline constexpr std::string_view kWorkingPrefix = "x/working/";
inline constexpr std::string_view kPastRoundsPrefix = "x/round/";
inline constexpr std::string_view kPausesKey = "x/pauses";
inline constexpr std::string_view kClaimsPrefix = "x/claim/";  // Of events, for --on-event.
static_assert(kRunsPrefix < kRostersPrefix,
              "every node is sent what lies between that and the view");

// Percent-encodes all but letters, digits and "._-", so that a name is one segment of a key.
std::string Escape(std::string_view name);
// Nothing unless Escape makes exactly `segment`.
std::optional<std::string> Unescape(std::string_view segment);

std::string JobPrefix(std::string_view job);

std::string MemberKey(std::string_view name);
std::string TakenKey(std::string_view name);
std::string ReplacedKey(LeaseId lease);
std::string WorkingKey(std::string_view name);
std::string AsideKey(std::string_view name);
std::string SavingKey(std::string_view name);
std::string ActivityKey(WorkerActivity::Kind kind);
std::string FinishedKey(int rank);
std::string LogKey(std::int64_t sequence);
// These four sort by generation.
std::string PastRoundKey(std::int64_t generation);
std::string StacksPrefix(std::int64_t generation);
std::string RosterKey(std::int64_t generation);
std::string DataPrefix(std::int64_t generation);
// This sorts by run, and the other three are under it.
std::string RunPrefix(std::int64_t run);
std::string RunEndKey(std::int64_t run);
std::string FirstFailureKey(std::int64_t run);
std::string LastFailureKey(std::int64_t run);

// The number that follows `prefix` in `key`, if it is written as muster writes it.
std::optional<int> RankIn(std::string_view key, std::string_view prefix);

}  // namespace muster::rendezvous
