#include "base/text.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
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

struct Stray {
  enum class Where { kAtAnEnd, kAnywhere, kUnpairedOrAround };

  std::string_view bytes;
  const char* name;
  Where where = Where::kAtAnEnd;
};

constexpr Stray kStrays[] = {
    {"\r", "carriage return, as from a file with Windows line ends"},
    {"\n", "line end"},
    {"\t", "tab"},
    {" ", "space"},
    {",", "comma"},
    {";", "semicolon"},
    {"\"", "quote", Stray::Where::kUnpairedOrAround},
    {"'", "quote", Stray::Where::kUnpairedOrAround},
    {"\u2018", "curly quote"},
    {"\u2019", "curly quote"},
    {"\u201c", "curly quote"},
    {"\u201d", "curly quote"},
    {"\u00a0", "no-break space", Stray::Where::kAnywhere},
    {"\u2007", "no-break space", Stray::Where::kAnywhere},
    {"\u202f", "no-break space", Stray::Where::kAnywhere},
    {"\u00ad", "soft hyphen", Stray::Where::kAnywhere},
    {"\u200b", "zero-width space", Stray::Where::kAnywhere},
    {"\u2060", "zero-width space", Stray::Where::kAnywhere},
    {"\ufeff", "byte order mark", Stray::Where::kAnywhere},
    // Some scripts need these within a name.
    {"\u2002", "wide space"},
    {"\u2003", "wide space"},
    {"\u3000", "wide space"},
    {"\u2009", "thin space"},
    {"\u200a", "thin space"},
    {"\u200c", "zero-width mark"},
    {"\u200d", "zero-width mark"},
    {"\u200e", "zero-width mark"},
    {"\u200f", "zero-width mark"},
    {"\u2028", "line end"},
};

bool Has(std::string_view text, const Stray& stray) {
  if (stray.where == Stray::Where::kAnywhere) return text.find(stray.bytes) != text.npos;
  const bool first = text.starts_with(stray.bytes), last = text.ends_with(stray.bytes);
  if (stray.where == Stray::Where::kAtAnEnd || first == last) return first || last;
  return std::count(text.begin(), text.end(), stray.bytes[0]) % 2 == 1;
}

}  // namespace

std::string Quote(std::string_view text) {
  std::size_t shown = 256;
  if (const std::size_t scheme = text.substr(0, shown).find("://");
      scheme != text.npos && !CheckNoSecret(text.substr(scheme)).ok()) {
    shown = scheme + 3;
  }
  return absl::StrCat("\"", absl::CHexEscape(ToAbsl(text.substr(0, shown))),
                      text.size() > shown ? "\"..." : "\"");
}

absl::Status CheckNothingStray(std::string_view text) {
  for (const Stray& stray : kStrays) {
    if (Has(text, stray)) {
      return absl::InvalidArgumentError(absl::StrCat(Quote(text), " has a stray ", stray.name));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckNoSecret(std::string_view url) {
  const std::size_t mark = url.find_first_of("@?#");
  if (mark == url.npos) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("it has '", ToAbsl(url.substr(mark, 1)),
                   "', but takes no user, password or query; give etcd's login in ETCDCTL_USER and "
                   "ETCDCTL_PASSWORD, and a master's token in MUSTER_TOKEN"));
}

absl::Status CheckUrlDirectory(std::string_view directory) {
  for (const absl::string_view part : absl::StrSplit(ToAbsl(directory), '/')) {
    if (absl::Status clean = CheckNothingStray(ToStd(part)); !clean.ok()) return clean;
  }
  // What follows one of these is the next URL of a list.
  if (directory.find_first_of(";\r\n") == directory.npos) return absl::OkStatus();
  return absl::InvalidArgumentError(Quote(directory) + " has a stray semicolon or line end");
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
