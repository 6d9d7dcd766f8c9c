#include "embedded/wire.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace muster::embedded {
namespace {

constexpr int kRangeNotSatisfiable = 416;

constexpr std::pair<int, absl::StatusCode> kRefusals[] = {
    {http::kBadRequest, absl::StatusCode::kInvalidArgument},
    {http::kContentTooLarge, absl::StatusCode::kInvalidArgument},
    {http::kUnauthorized, absl::StatusCode::kUnauthenticated},
    {http::kUnavailable, absl::StatusCode::kUnavailable},
    {http::kRequestTimeout, absl::StatusCode::kUnavailable},
    {http::kConflict, absl::StatusCode::kAlreadyExists},
    {http::kGone, absl::StatusCode::kNotFound},
    {http::kPreconditionFailed, absl::StatusCode::kDataLoss},
    {kRangeNotSatisfiable, absl::StatusCode::kOutOfRange},
    {http::kPreconditionRequired, absl::StatusCode::kAborted},
    {http::kInsufficientStorage, absl::StatusCode::kResourceExhausted}};

}  // namespace

std::string JobTag(std::string_view job) {
  constexpr std::size_t kLongest = 1'024;
  return absl::BytesToHexString({job.data(), std::min(job.size(), kLongest)});
}

http::Response ToRefusal(const absl::Status& status) {
  for (const auto& [code, status_code] : kRefusals) {
    if (status_code == status.code()) return http::Refusal(code, core::MessageOf(status));
  }
  return http::Refusal(http::kBadRequest, core::MessageOf(status));
}

std::string ReasonOf(std::string_view body) {
  std::string why(body.substr(0, std::min<std::size_t>(body.find('\n'), 2'000)));
  std::replace_if(
      why.begin(), why.end(), [](char c) { return !absl::ascii_isprint(c); }, '?');
  return why;
}

absl::Status FromRefusal(int code, std::string_view body) {
  const std::string why = ReasonOf(body);
  if (code == http::kGone) return core::LeaseLostError(why);
  if (code == http::kPreconditionFailed) return core::StoreResetError(why);
  if (code == kRangeNotSatisfiable) return core::CompactedError(why);
  for (const auto& [known, status_code] : kRefusals) {
    if (known == code) return absl::Status(status_code, why);
  }
  return absl::FailedPreconditionError(absl::StrCat(why, " (HTTP ", code, ")"));
}

}  // namespace muster::embedded
