#include "cli/arguments.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"

namespace muster::cli {

std::optional<std::string> Arguments::Find(std::string_view name) const {
  const auto found = values.find(name);
  if (found == values.end()) return std::nullopt;
  return found->second;
}

absl::StatusOr<std::optional<Duration>> Arguments::FindDuration(std::string_view name) const {
  const std::optional<std::string> text = Find(name);
  if (!text) return std::nullopt;
  const absl::StatusOr<Duration> duration = core::ParseDuration(*text);
  if (!duration.ok()) return core::WithContext(duration.status(), "--" + std::string(name));
  return *duration;
}

absl::StatusOr<std::optional<std::int64_t>> Arguments::FindInteger(std::string_view name,
                                                                   std::int64_t min,
                                                                   std::int64_t max) const {
  const std::optional<std::string> text = Find(name);
  if (!text) return std::nullopt;
  std::int64_t number = 0;
  if (absl::SimpleAtoi(*text, &number) && number >= min && number <= max) return number;
  return absl::InvalidArgumentError(absl::StrCat("--", core::ToAbsl(name), ": ", core::Quote(*text),
                                                 " is not a whole number from ", min, " to ", max));
}

}  // namespace muster::cli
