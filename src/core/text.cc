#include "core/text.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "core/keys.h"
#include "muster/version.h"

namespace muster {

std::string_view Version() { return MUSTER_VERSION; }

namespace core {
namespace {

constexpr double kLongestMillis = 100 * 365 * 86'400e3;

std::optional<double> MillisPer(std::string_view unit) {
  constexpr std::array<std::pair<std::string_view, double>, 5> kUnits = {
      {{"ms", 1}, {"s", 1e3}, {"m", 60e3}, {"h", 3'600e3}, {"d", 86'400e3}}};
  for (const auto& [name, millis] : kUnits) {
    if (unit == name) return millis;
  }
  return std::nullopt;
}

std::string_view TakePrefix(std::string_view& text, std::size_t size) {
  const std::string_view taken = text.substr(0, size);
  text.remove_prefix(taken.size());
  return taken;
}

std::optional<double> ParseMillis(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789.";
  const bool bare = text.find_first_not_of(kDigits) == std::string_view::npos;
  double total = 0;
  do {
    double number = 0;
    const std::string_view digits = TakePrefix(text, text.find_first_not_of(kDigits));
    const auto unit = MillisPer(bare ? "s" : TakePrefix(text, text.find_first_of(kDigits)));
    if (!unit || !absl::SimpleAtod(ToAbsl(digits), &number)) return std::nullopt;
    total += number * *unit;
  } while (!text.empty());
  return total;
}

}  // namespace

std::string Quote(std::string_view text) {
  constexpr std::size_t kMaxShown = 256;
  return absl::StrCat("\"", absl::CHexEscape(ToAbsl(text.substr(0, kMaxShown))),
                      text.size() > kMaxShown ? "\"..." : "\"");
}

std::string Describe(const KeyRange& range) {
  std::string first = Quote(range.first());
  if (IsSingleKey(range)) return first;
  if (range == KeyRange::Prefix(range.first())) return "prefix " + first;
  const std::optional<std::string>& limit = range.limit();
  return absl::StrCat("keys from ", first, limit ? " to " + Quote(*limit) : "");
}

std::string Describe(LeaseId id) {
  return absl::StrCat("lease ", absl::Hex(static_cast<std::int64_t>(id)));
}

std::string FormatDuration(Duration duration) {
  if (duration == kForever) return "no limit";
  if (duration == Duration::zero()) return "0s";
  return absl::FormatDuration(absl::FromChrono(duration));
}

absl::StatusOr<Duration> ParseDuration(std::string_view text) {
  const std::optional<double> millis =
      ParseMillis(absl::AsciiStrToLower(absl::StripAsciiWhitespace(ToAbsl(text))));
  if (!millis) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(text), " is not a duration such as 30, 30s, 500ms or 1m30s"));
  }
  if (*millis > kLongestMillis) {
    return absl::InvalidArgumentError(absl::StrCat(Quote(text), " is longer than 100 years"));
  }
  // Something short must not turn into nothing.
  return Duration(*millis > 0 ? std::max(std::llround(*millis), 1LL) : 0);
}

}  // namespace core
}  // namespace muster
