#include "etcd/hidden_keys.h"

#include <algorithm>
#include <utility>

#include "store/keys.h"

namespace muster::etcd {
namespace {

std::string_view Through(std::string_view part, std::string_view key) {
  const std::size_t at = key.find(part);
  return at == std::string_view::npos ? std::string_view() : key.substr(0, at + part.size());
}

}  // namespace

std::string_view ReceiptDirectoryOf(std::string_view key) {
  return Through(kReceiptDirectory, key);
}

bool MayHoldReceiptDirectories(const KeyRange& range) {
  if (core::IsSingleKey(range) || core::IsEmpty(range)) return false;
  const std::string_view jobs = Through("/muster/v1/jobs/", range.first());
  return jobs.empty() || !core::Subtract(range, KeyRange::Prefix(jobs)).empty();
}

void HiddenKeys::Add(std::string_view prefix) { directories_.push_back(KeyRange::Prefix(prefix)); }

bool HiddenKeys::Contains(std::string_view key) const {
  return !ReceiptDirectoryOf(key).empty() ||
         std::any_of(directories_.begin(), directories_.end(),
                     [&](const KeyRange& directory) { return directory.Contains(key); });
}

std::vector<KeyRange> HiddenKeys::Pieces(const KeyRange& range) const {
  std::vector<KeyRange> pieces = {range};
  const auto cut = [&](const KeyRange& directory) {
    if (!core::Overlap(range, directory)) return;
    for (const KeyRange& piece : std::exchange(pieces, {})) {
      for (KeyRange& rest : core::Subtract(piece, directory)) pieces.push_back(std::move(rest));
    }
  };
  for (const KeyRange& directory : directories_) cut(directory);
  if (const auto start = ReceiptDirectoryOf(range.first()); !start.empty()) {
    cut(KeyRange::Prefix(start));
  }
  if (pieces.empty()) pieces.push_back(KeyRange::Between(range.first(), range.first()));
  return pieces;
}

}  // namespace muster::etcd
