#include "rendezvous/format/names.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"

namespace muster::rendezvous {
namespace {

constexpr std::size_t kMaxShown = 16;

bool IsDigit(char c) { return absl::ascii_isdigit(static_cast<unsigned char>(c)); }

// Takes the leading digits off `text`, and returns them without leading zeros.
std::string_view TakeNumber(std::string_view& text) {
  const auto digits = std::find_if_not(text.begin(), text.end(), IsDigit) - text.begin();
  std::string_view number = text.substr(0, digits);
  text.remove_prefix(digits);
  while (number.starts_with('0')) number.remove_prefix(1);
  return number;
}

}  // namespace

bool NaturalLess(std::string_view a, std::string_view b) {
  std::string_view x = a;
  std::string_view y = b;
  while (!x.empty() && !y.empty()) {
    if (IsDigit(x[0]) && IsDigit(y[0])) {
      const std::string_view m = TakeNumber(x);
      const std::string_view n = TakeNumber(y);
      if (m.size() != n.size()) return m.size() < n.size();
      if (m != n) return m < n;
    } else if (x[0] != y[0]) {
      return x.substr(0, 1) < y.substr(0, 1);
    } else {
      x.remove_prefix(1);
      y.remove_prefix(1);
    }
  }
  return x.empty() == y.empty() ? a < b : x.empty();
}

void SortNaturally(std::vector<std::string>& names) {
  std::sort(names.begin(), names.end(), NaturalLess);
}

std::string_view Head(std::string_view text, std::size_t bytes) {
  if (text.size() <= bytes) return text;
  for (int i = 0; i < 3 && (text[bytes] & 0xc0) == 0x80; ++i) --bytes;
  return text.substr(0, bytes);
}

std::string_view Tail(std::string_view text, std::size_t bytes) {
  if (text.size() <= bytes) return text;
  text.remove_prefix(text.size() - bytes);
  for (int i = 0; i < 3 && (text[0] & 0xc0) == 0x80; ++i) text.remove_prefix(1);
  return text;
}

std::string Show(std::string_view name) {
  const auto plain = [](char c) { return c >= ' ' && c <= '~' && c != ',' && c != '"'; };
  const bool as_is = !name.empty() && std::all_of(name.begin(), name.end(), plain);
  return as_is ? std::string(name) : core::Quote(name);
}

std::string ShowList(const std::vector<std::string>& names, std::size_t total) {
  const std::size_t shown = std::min(names.size(), kMaxShown);
  total = std::max(total, names.size());
  std::string list;
  for (std::size_t i = 0; i < shown; ++i) absl::StrAppend(&list, i > 0 ? ", " : "", Show(names[i]));
  if (total > shown) absl::StrAppend(&list, " and ", total - shown, " more");
  return list;
}

}  // namespace muster::rendezvous
