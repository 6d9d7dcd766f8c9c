#pragma once

#include "absl/status/status.h"

namespace muster::cli {

inline constexpr int kExitDone = 0;
inline constexpr int kExitNo = 1;
inline constexpr int kExitUsage = 2;
inline constexpr int kExitUnreachable = 69;
inline constexpr int kExitOtherFailure = 70;
inline constexpr int kExitStreamFailed = 74;
inline constexpr int kExitOutcomeUnknown = 75;
inline constexpr int kExitDenied = 77;
inline constexpr int kExitTimedOut = 124;
inline constexpr int kExitCannotRun = 126;  // As a shell has these two.
inline constexpr int kExitNotFound = 127;
inline constexpr int kExitSignalBase = 128;
inline constexpr int kExitBrokenPipe = 141;  // As if by SIGPIPE, and as silent.

int ExitCodeFor(const absl::Status& status);

// Overrides what ExitCodeFor says about an error.
absl::Status WithExitCode(absl::Status status, int code);

inline absl::Status AbsenceIsNo(const absl::Status& status) {
  return absl::IsNotFound(status) ? WithExitCode(status, kExitNo) : status;
}

}  // namespace muster::cli
