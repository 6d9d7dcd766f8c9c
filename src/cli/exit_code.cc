#include "cli/exit_code.h"

#include <string>

#include "absl/strings/cord.h"
#include "cli/signals.h"
#include "muster/errors.h"

namespace muster::cli {
namespace {

constexpr const char* kExitCodePayload = "muster/exit-code";

}  // namespace

absl::Status WithExitCode(absl::Status status, int code) {
  status.SetPayload(kExitCodePayload, absl::Cord(std::to_string(code)));
  return status;
}

int ExitCodeFor(const absl::Status& status) {
  if (const auto code = status.GetPayload(kExitCodePayload)) return std::stoi(std::string(*code));
  // Before all else, since any other code tells a script that the write did not happen.
  if (IsOutcomeUnknown(status)) return kExitOutcomeUnknown;
  if (absl::IsCancelled(status) && StopSignal() != 0) return kExitSignalBase + StopSignal();
  if (IsUnreachable(status)) return kExitUnreachable;
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return kExitDone;
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kAlreadyExists:
      return kExitUsage;
    case absl::StatusCode::kUnavailable:
      return kExitUnreachable;
    case absl::StatusCode::kUnauthenticated:
    case absl::StatusCode::kPermissionDenied:
      return kExitDenied;
    case absl::StatusCode::kDeadlineExceeded:
      return kExitTimedOut;
    default:
      return kExitOtherFailure;
  }
}

}  // namespace muster::cli
