#include "rendezvous/protocol/errors.h"

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "muster/master.h"
#include "rendezvous/format/names.h"

namespace muster {
namespace {

constexpr std::string_view kRoundOver = "round-over";
constexpr std::string_view kJobEnded = "job-ended";
constexpr std::string_view kSuperseded = "superseded";

}  // namespace

bool IsRoundOver(const absl::Status& status) { return core::HasMark(status, kRoundOver); }
bool IsJobEnded(const absl::Status& status) { return core::HasMark(status, kJobEnded); }
bool IsSuperseded(const absl::Status& status) { return core::HasMark(status, kSuperseded); }

namespace rendezvous {

absl::Status RoundOverError(std::int64_t generation, std::string_view why) {
  return core::WithMark(
      absl::AbortedError(absl::StrCat("generation ", generation, " is over: ", core::ToAbsl(why))),
      kRoundOver);
}

absl::Status JobEndedError(std::string_view how) {
  return core::WithMark(absl::FailedPreconditionError(core::ToAbsl(how)), kJobEnded);
}

absl::Status RecordLostError() {
  return core::StoreResetError("the store was reset, or the job's record was deleted");
}

absl::Status SupersededError(std::string_view name) {
  return core::WithMark(absl::AlreadyExistsError("a newer node has taken the name " + Show(name)),
                        kSuperseded);
}

}  // namespace rendezvous
}  // namespace muster
