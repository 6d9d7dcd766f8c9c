// A job's keys, as seen from inside its prefix. docs/formats.md says what each holds.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "store/client.h"

namespace muster::rendezvous {

inline constexpr std::string_view kJobsPrefix = "/muster/v1/jobs/";

// Keys that must be seen in order share a watch, and so a prefix. Every node watches the board.
inline constexpr std::string_view kBoardPrefix = "state";
inline constexpr std::string_view kStateKey = "state";
inline constexpr std::string_view kChairKey = "state-chair";
inline constexpr std::string_view kRefusalsKey = "state-refusals";
// Just below the board, so that a node can widen its watch to get rosters along with their seals.
inline constexpr std::string_view kRostersPrefix = "roster/";
// Only the chair watches the floor.
inline constexpr std::string_view kFloorPrefix = "m";
inline constexpr std::string_view kMembersPrefix = "m/";
inline constexpr std::string_view kFinishedPrefix = "m-done/";

inline constexpr std::string_view kTicketKey = "n";
inline constexpr std::string_view kAttendanceKey = "attendance";
inline constexpr std::string_view kNoteKey = "note";
inline constexpr std::string_view kLogPrefix = "log/";
inline constexpr std::string_view kRunsPrefix = "outcome/";
// A full store takes deletes but no puts, so these keys are put beforehand, to be deleted then.
inline constexpr std::string_view kWorkingPrefix = "x/working/";
inline constexpr std::string_view kRoundPrefix = "x/round/";
inline constexpr std::string_view kRoundSealedKey = "x/round/sealed";
inline constexpr std::string_view kRoundUnfinishedKey = "x/round/unfinished";
static_assert(kRunsPrefix < kRostersPrefix,
              "every node is sent what lies between that and the board");

// Percent-encodes all but letters, digits and "._-", so that a name is one segment of a key.
std::string Escape(std::string_view name);
// Nothing unless Escape makes exactly `segment`.
std::optional<std::string> Unescape(std::string_view segment);

core::Client InJob(const core::Client& client, std::string_view job);

std::string MemberKey(std::string_view name);
std::string TakenKey(std::string_view name);
std::string WorkingKey(std::string_view name);
std::string FinishedKey(int rank);
std::string LogKey(std::int64_t sequence);
// These two sort by generation.
std::string RosterKey(std::int64_t generation);
std::string DataPrefix(std::int64_t generation);
// This sorts by run, and the other three are under it.
std::string RunPrefix(std::int64_t run);
std::string RunEndKey(std::int64_t run);
std::string FirstFailureKey(std::int64_t run);
std::string LastFailureKey(std::int64_t run);

// The number that follows `prefix` in `key`, if it is written as muster writes it.
std::optional<int> RankIn(std::string_view key, std::string_view prefix);
// Whether `kv` says that a member of a round of this size has finished.
bool IsFinishedMark(const KeyValue& kv, int size);

}  // namespace muster::rendezvous
