#include "base/terminal.h"

#include <bit>
#include <cstddef>

#include "absl/strings/str_cat.h"

namespace muster::core {
namespace {

bool IsShown(char32_t c) {
  const bool control = (c < ' ' && c != '\t' && c != '\n') || (c >= 0x7f && c <= 0x9f);
  const bool breaks_or_reorders = (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
  const bool invalid = (c >= 0xd800 && c <= 0xdfff) || c > 0x10ffff;
  return !control && !breaks_or_reorders && !invalid;
}

// The bytes of the character that `text` begins with, or 0 if it is not one to show.
std::size_t ShownBytes(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  const std::size_t bytes = std::countl_one(first);
  if (bytes == 0) return IsShown(first) ? 1 : 0;
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return 0;
  char32_t c = first & (0x7f >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    c = c << 6 | (next & 0x3f);
  }
  constexpr char32_t kLowest[] = {0x80, 0x800, 0x10000};  // Anything less has a shorter form.
  return c >= kLowest[bytes - 2] && IsShown(c) ? bytes : 0;
}

}  // namespace

std::string Harmless(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    if (const std::size_t bytes = ShownBytes(text)) {
      shown += text.substr(0, bytes);
      text.remove_prefix(bytes);
    } else {
      absl::StrAppend(&shown, "\\x",
                      absl::Hex(static_cast<unsigned char>(text[0]), absl::kZeroPad2));
      text.remove_prefix(1);
    }
  }
  return shown;
}

}  // namespace muster::core
