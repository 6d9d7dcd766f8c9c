#include "store/keys.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/text.h"

namespace muster {

KeyRange::KeyRange(std::string first, std::optional<std::string> limit)
    : first_(std::move(first)), limit_(std::move(limit)) {}

KeyRange KeyRange::Key(std::string_view key) { return {std::string(key), core::KeyAfter(key)}; }

KeyRange KeyRange::Prefix(std::string_view prefix) {
  const std::size_t last = prefix.find_last_not_of('\xff');
  if (last == std::string_view::npos) return From(prefix);
  std::string limit(prefix.substr(0, last + 1));
  limit.back() = static_cast<char>(static_cast<unsigned char>(limit.back()) + 1);
  return {std::string(prefix), std::move(limit)};
}

KeyRange KeyRange::Between(std::string_view first, std::string_view limit) {
  return {std::string(first), std::string(limit)};
}

KeyRange KeyRange::From(std::string_view first) { return {std::string(first), std::nullopt}; }

bool KeyRange::Contains(std::string_view key) const {
  return key >= first_ && (!limit_ || key < *limit_);
}

namespace core {

std::string KeyAfter(std::string_view key) { return std::string(key) + '\0'; }

KeyRange MakeRange(std::string_view first, const std::optional<std::string>& limit) {
  return limit ? KeyRange::Between(first, *limit) : KeyRange::From(first);
}

bool IsSingleKey(const KeyRange& range) {
  const std::optional<std::string>& limit = range.limit();
  return limit && limit->size() == range.first().size() + 1 && limit->back() == '\0' &&
         limit->starts_with(range.first());
}

bool IsEmpty(const KeyRange& range) { return !range.Contains(range.first()); }

bool Overlap(const KeyRange& a, const KeyRange& b) {
  const std::string& first = std::max(a.first(), b.first());
  return a.Contains(first) && b.Contains(first);
}

std::vector<KeyRange> Subtract(const KeyRange& range, const KeyRange& hole) {
  if (IsEmpty(range)) return {};
  if (!Overlap(range, hole)) return {range};
  std::vector<KeyRange> pieces;
  if (range.first() < hole.first()) {
    pieces.push_back(KeyRange::Between(range.first(), hole.first()));
  }
  if (const std::optional<std::string>& end = hole.limit(); end && range.Contains(*end)) {
    pieces.push_back(MakeRange(*end, range.limit()));
  }
  return pieces;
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

}  // namespace core
}  // namespace muster
