#include "rendezvous/format/wire.h"

#include <zstd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "rendezvous/format/limits.h"

namespace muster::rendezvous {
namespace {

constexpr std::string_view kMagic = "mu";
constexpr std::size_t kHeaderBytes = 4;  // The magic, the format version and the kind.
constexpr std::size_t kChecksumBytes = 4;
constexpr int kMaxWidth = 61;
// Every node is sent what one compresses. Higher levels save it less than they make it wait.
constexpr int kCompressionLevel = 9;
// Shorter matches, as among the digits of ports and ids, are slow to unpack and save little.
constexpr int kShortestMatch = 6;

constexpr std::array<std::uint32_t, 256> kCrcTable = [] {
  constexpr std::uint32_t kPolynomial = 0xedb88320;
  std::array<std::uint32_t, 256> table{};
  for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
    std::uint32_t sum = byte;
    for (int bit = 0; bit < 8; ++bit) sum = sum >> 1 ^ (sum & 1) * kPolynomial;
    table[byte] = sum;
  }
  return table;
}();

// It can only run out of memory. It then gives nothing, and readers find no valid frame.
std::string Compress(std::string_view plain) {
  const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(),
                                                                     ZSTD_freeCCtx);
  if (!context) return "";
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, kCompressionLevel);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_minMatch, kShortestMatch);
  std::string packed(ZSTD_compressBound(plain.size()), '\0');
  const std::size_t size =
      ZSTD_compress2(context.get(), packed.data(), packed.size(), plain.data(), plain.size());
  packed.resize(ZSTD_isError(size) != 0 ? 0 : size);
  return packed;
}

}  // namespace

std::string Checksum(std::string_view text) {
  std::uint32_t sum = ~0U;
  for (const unsigned char byte : text) sum = kCrcTable[(sum ^ byte) & 0xff] ^ sum >> 8;
  std::string bytes;
  for (std::size_t i = 0; i < kChecksumBytes; ++i) bytes += static_cast<char>(~sum >> (8 * i));
  return bytes;
}

RevisionList::RevisionList(const std::vector<Revision>& revisions)
    : size_(static_cast<int>(revisions.size())) {
  if (revisions.empty()) return;
  const auto [lowest, highest] = std::minmax_element(revisions.begin(), revisions.end());
  base_ = *lowest;
  width_ = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(*highest - base_)));
  bits_.resize((revisions.size() * width_ + 7) / 8);
  std::size_t position = 0;
  for (const Revision revision : revisions) {
    for (int bit = 0; bit < width_; ++bit, ++position) {
      if (((revision - base_) >> bit & 1) == 0) continue;
      bits_[position / 8] = static_cast<char>(bits_[position / 8] | 1 << position % 8);
    }
  }
}

Revision RevisionList::at(int index) const {
  std::size_t position = static_cast<std::size_t>(index) * width_;
  std::uint64_t offset = 0;
  for (int filled = 0; filled < width_;) {
    const int skipped = static_cast<int>(position % 8);
    const std::uint64_t byte = static_cast<unsigned char>(bits_[position / 8]);
    offset |= byte >> skipped << filled;
    filled += 8 - skipped;
    position += 8 - skipped;
  }
  return base_ + static_cast<Revision>(offset & ((std::uint64_t{1} << width_) - 1));
}

std::optional<int> RevisionList::Find(Revision revision) const {
  for (int index = 0; index < size_; ++index) {
    if (at(index) == revision) return index;
  }
  return std::nullopt;
}

Writer& Writer::Number(std::uint64_t number) {
  for (; number >= 0x80; number >>= 7) fields_ += static_cast<char>(number | 0x80);
  fields_ += static_cast<char>(number);
  return *this;
}

Writer& Writer::Signed(int number) { return Number(static_cast<std::uint32_t>(number)); }

Writer& Writer::Text(std::string_view text) {
  Number(text.size()).fields_ += text;
  return *this;
}

Writer& Writer::Texts(const std::vector<std::string>& texts) {
  Number(texts.size());
  for (const std::string& text : texts) Text(text);
  return *this;
}

Writer& Writer::Revisions(const RevisionList& list) {
  Number(list.size_).Number(list.base_).Number(list.width_).fields_ += list.bits_;
  return *this;
}

std::string Writer::Frame(char kind, int version) const {
  std::string record(kMagic);
  record += static_cast<char>(version);
  record += kind;
  record += fields_;
  return record + Checksum(record);
}

std::string Writer::FrameCompressed(char kind) const {
  return Writer().Number(fields_.size()).Text(Compress(fields_)).Frame(kind, kCompressedVersion);
}

Reader::Reader(std::string_view record, char kind, bool compressed) {
  Require(record.size() >= kHeaderBytes && record.starts_with(kMagic), "muster did not write it");
  if (!status_.ok()) return;
  Require(record.size() >= kHeaderBytes + kChecksumBytes, "it is cut short");
  if (!status_.ok()) return;
  const std::string_view body = record.substr(0, record.size() - kChecksumBytes);
  rest_ = body.substr(kHeaderBytes);
  Require(record.ends_with(Checksum(body)), "its checksum is wrong");
  Require(body[kHeaderBytes - 1] == kind, "it is a record of another kind");
  if (!status_.ok()) return;
  const int version = static_cast<unsigned char>(record[kMagic.size()]);
  const int newest = compressed ? kCompressedVersion : kPlainVersion;
  if (version > newest) {
    status_ = absl::FailedPreconditionError(absl::StrCat(
        "has format version ", version, ", and this release of muster reads only up to ", newest,
        ": upgrade this node"));
    rest_ = {};
    return;
  }
  Require(version == newest, "muster did not write it");
  if (compressed) Inflate();
}

void Reader::Inflate() {
  const std::uint64_t size = Bits();
  Require(size <= kMaxInflatedBytes, "it would inflate past its limit of 64 MiB");
  const std::string_view packed = Take(Bits());
  Require(packed.size() <= kMaxCompressedBytes, "it is past its limit of 1.5 MiB compressed");
  if (!status_.ok()) return;
  inflated_ = std::make_unique_for_overwrite<char[]>(size);
  rest_ = {inflated_.get(), size};
  Require(ZSTD_decompress(inflated_.get(), size, packed.data(), packed.size()) == size,
          "it does not inflate to its stated size");
}

void Reader::Fail(const char* fault) {
  status_.Update(absl::DataLossError(absl::StrCat("is damaged: ", fault)));
  rest_ = {};
}

std::string_view Reader::Take(std::uint64_t bytes) {
  Require(bytes <= rest_.size(), "it is cut short");
  const std::string_view taken = rest_.substr(0, bytes);
  rest_.remove_prefix(taken.size());
  return taken;
}

std::uint64_t Reader::Bits() {
  std::uint64_t number = 0;
  for (int shift = 0; !rest_.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(rest_.front());
    if (shift == 63 && byte > 1) break;
    rest_.remove_prefix(1);
    number |= static_cast<std::uint64_t>(byte & 0x7f) << shift;
    if ((byte & 0x80) == 0) return number;
  }
  Fail(rest_.empty() ? "it is cut short" : "a number is too long");
  return 0;
}

std::int64_t Reader::Number(std::int64_t max) {
  const std::uint64_t number = Bits();
  Require(number <= static_cast<std::uint64_t>(max), "a field is past its limit");
  return status_.ok() ? static_cast<std::int64_t>(number) : 0;
}

int Reader::Signed() { return static_cast<int>(Number(std::numeric_limits<std::uint32_t>::max())); }

std::string_view Reader::Text(std::size_t max_bytes) {
  return Take(Number(static_cast<std::int64_t>(max_bytes)));
}

std::vector<std::string> Reader::Texts(std::size_t max_count, std::size_t max_bytes) {
  const auto count = static_cast<std::size_t>(Number(static_cast<std::int64_t>(max_count)));
  std::vector<std::string> texts;
  texts.reserve(count);
  while (texts.size() < count) texts.emplace_back(Text(max_bytes));
  return texts;
}

RevisionList Reader::Revisions() {
  RevisionList list;
  list.size_ = Int(kMaxPeers);
  list.base_ = Number();
  list.width_ = Int(kMaxWidth);
  // Or a few bytes could stand for any amount of work.
  Require(list.size_ <= std::int64_t{1} << list.width_, "it lists a revision twice");
  list.bits_ = Take((static_cast<std::uint64_t>(list.size_) * list.width_ + 7) / 8);
  return status_.ok() ? list : RevisionList();
}

}  // namespace muster::rendezvous
