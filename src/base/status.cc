#include "base/status.h"

#include <sys/eventfd.h>
#include <sys/resource.h>

#include <cerrno>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "base/fd.h"
#include "base/text.h"
#include "muster/errors.h"

namespace muster {
namespace {

constexpr std::string_view kOutcomeUnknown = "outcome-unknown";
constexpr std::string_view kUnreachable = "unreachable";
constexpr std::string_view kCompacted = "compacted";
constexpr std::string_view kLeaseLost = "lease-lost";
constexpr std::string_view kStoreReset = "store-reset";

std::string PayloadName(std::string_view mark) {
  return absl::StrCat("muster/", core::ToAbsl(mark));
}

std::string DescribeLimit(const char* flag, int resource, rlim_t unit = 1) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return absl::StrCat(
      "ulimit ", flag, " is ",
      limit.rlim_cur == RLIM_INFINITY ? "unlimited" : std::to_string(limit.rlim_cur / unit));
}

}  // namespace

bool IsOutcomeUnknown(const absl::Status& status) { return core::HasMark(status, kOutcomeUnknown); }
bool IsUnreachable(const absl::Status& status) { return core::HasMark(status, kUnreachable); }
bool IsCompacted(const absl::Status& status) { return core::HasMark(status, kCompacted); }
bool IsLeaseLost(const absl::Status& status) { return core::HasMark(status, kLeaseLost); }
bool IsStoreReset(const absl::Status& status) { return core::HasMark(status, kStoreReset); }

namespace core {

absl::Status WithMark(absl::Status status, std::string_view mark) {
  status.SetPayload(PayloadName(mark), absl::Cord());
  return status;
}

bool HasMark(const absl::Status& status, std::string_view mark) {
  return !status.ok() && status.GetPayload(PayloadName(mark)).has_value();
}

absl::Status WithMessage(const absl::Status& status, std::string_view message) {
  absl::Status result(status.code(), ToAbsl(message));
  status.ForEachPayload(
      [&](absl::string_view name, const absl::Cord& value) { result.SetPayload(name, value); });
  return result;
}

absl::Status WithContext(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return WithMessage(status, absl::StrCat(ToAbsl(context), ": ", status.message()));
}

std::string MessageOf(const absl::Status& status) { return std::string(status.message()); }

std::string ErrorText(int error) {
  std::string text = std::generic_category().message(error);
  if (error == EMFILE) absl::StrAppend(&text, " (", DescribeLimit("-n", RLIMIT_NOFILE), ")");
  if (error == ENFILE) absl::StrAppend(&text, " (the limit is the sysctl fs.file-max)");
  if (error == ENOMEM) {
    absl::StrAppend(&text, " (", DescribeLimit("-v", RLIMIT_AS, 1024), ", ",
                    DescribeLimit("-d", RLIMIT_DATA, 1024), ")");
  }
  return text;
}

absl::Status CheckSpareDescriptors(int count) {
  std::vector<Fd> spares(count);
  for (Fd& spare : spares) {
    spare = Fd(eventfd(0, EFD_CLOEXEC));
    if (const int error = errno; !spare) {
      return absl::ResourceExhaustedError("cannot open a descriptor: " + ErrorText(error));
    }
  }
  return absl::OkStatus();
}

absl::Status TooManyTasksError(std::string_view what) {
  return absl::ResourceExhaustedError(
      absl::StrCat(ToAbsl(what), ": too many threads and processes (",
                   DescribeLimit("-u", RLIMIT_NPROC), "; the cgroup's pids.max may be lower)"));
}

absl::Status MarkOutcomeUnknown(absl::Status status) {
  return WithMark(std::move(status), kOutcomeUnknown);
}

absl::Status MarkUnreachable(absl::Status status) {
  return WithMark(std::move(status), kUnreachable);
}

absl::Status CompactedError(std::string_view message) {
  return WithMark(absl::OutOfRangeError(ToAbsl(message)), kCompacted);
}

absl::Status LeaseLostError(std::string_view message) {
  return WithMark(absl::NotFoundError(ToAbsl(message)), kLeaseLost);
}

absl::Status StoreResetError(std::string_view message) {
  return WithMark(absl::DataLossError(ToAbsl(message)), kStoreReset);
}

absl::Status ClosedError() { return absl::CancelledError("the store is closed"); }

absl::Status StoppedError() { return absl::CancelledError("a stop was requested"); }

absl::Status ForkedError() {
  return absl::FailedPreconditionError(
      "muster cannot be used in a forked child: fork before the first client is made, or exec");
}

}  // namespace core
}  // namespace muster
