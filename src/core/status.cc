#include "core/status.h"

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "core/text.h"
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
