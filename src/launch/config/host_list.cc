// Slurm's short form of a list of hosts. Containers often lack scontrol.
#include <algorithm>
#include <charconv>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "launch/config/settings.h"
#include "rendezvous/format/limits.h"

namespace muster::launch {
namespace {

using Names = std::vector<std::string>;

using rendezvous::kMaxNameBytes;

constexpr std::size_t kMaxHosts = rendezvous::kMaxPeers;

bool IsSeparator(char c) { return c == ',' || absl::ascii_isspace(c); }

absl::Status TooManyHosts() { return absl::InvalidArgumentError("it has more than 32,768 names"); }

std::optional<std::uint32_t> ParseDigits(const std::string& text) {
  std::uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

// "001,007-009". The first number of a range gives its width.
absl::StatusOr<Names> ExpandRanges(const std::string& text) {
  Names numbers;
  for (const std::string& range : Names(absl::StrSplit(text, ','))) {
    const Names ends = absl::StrSplit(range, absl::MaxSplits('-', 1));
    const auto first = ParseDigits(ends.front()), last = ParseDigits(ends.back());
    if (!first || !last || *first > *last || ends.front().size() > kMaxNameBytes) {
      return absl::InvalidArgumentError(core::Quote(range) + " is not a range such as 007-015");
    }
    if (numbers.size() + (*last - *first) >= kMaxHosts) return TooManyHosts();
    for (std::uint64_t number = *first; number <= *last; ++number) {
      std::string digits = std::to_string(number);
      if (digits.size() < ends.front().size())
        digits.insert(0, ends.front().size() - digits.size(), '0');
      numbers.push_back(std::move(digits));
    }
  }
  return numbers;
}

// Expands the pattern that `rest` begins with, and leaves `rest` at the separator after it.
absl::StatusOr<Names> ExpandPattern(std::string_view& rest) {
  Names names = {""};
  while (!rest.empty() && !IsSeparator(rest[0])) {
    const bool ranges = rest[0] == '[';
    const std::size_t end = ranges ? rest.find(']') : rest.find_first_of("[], \t\n\v\f\r");
    if (rest[0] == ']' || (ranges && end == std::string_view::npos)) {
      return absl::InvalidArgumentError("its brackets do not match");
    }
    const absl::StatusOr<Names> parts = ranges ? ExpandRanges(std::string(rest.substr(1, end - 1)))
                                               : Names{std::string(rest.substr(0, end))};
    if (!parts.ok()) return parts.status();
    if (names.size() * parts->size() > kMaxHosts) return TooManyHosts();
    rest.remove_prefix(ranges ? end + 1 : std::min(end, rest.size()));
    Names longer;
    for (const std::string& name : names) {
      for (const std::string& part : *parts) {
        if (name.size() + part.size() > kMaxNameBytes) {
          return absl::InvalidArgumentError("a name is longer than 255 bytes");
        }
        longer.push_back(name + part);
      }
    }
    names = std::move(longer);
  }
  return names;
}

absl::StatusOr<Names> ExpandPatterns(std::string_view rest) {
  if (!std::all_of(rest.begin(), rest.end(),
                   [](char c) { return absl::ascii_isgraph(c) || IsSeparator(c); })) {
    return absl::InvalidArgumentError("it has a character that no host's name has");
  }
  Names all;
  while (!rest.empty()) {
    if (IsSeparator(rest[0])) {
      rest.remove_prefix(1);
      continue;
    }
    const absl::StatusOr<Names> names = ExpandPattern(rest);
    if (!names.ok()) return names.status();
    if (all.size() + names->size() > kMaxHosts) return TooManyHosts();
    all.insert(all.end(), names->begin(), names->end());
  }
  if (all.empty()) return absl::InvalidArgumentError("it is empty");
  return all;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ExpandHostList(std::string_view list) {
  absl::StatusOr<Names> names = ExpandPatterns(list);
  if (names.ok()) return names;
  return core::WithContext(names.status(), "the host list " + core::Quote(list));
}

}  // namespace muster::launch
