#include "rendezvous/wire.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"
#include "rendezvous/limits.h"

namespace muster::rendezvous {
namespace {

constexpr std::string_view kMagic = "mu";
constexpr std::size_t kHeaderBytes = 4;  // The magic, the format version and the kind.
constexpr std::size_t kChecksumBytes = 4;
constexpr int kMaxWidth = 61;
constexpr std::size_t kMaxDeflateRatio = 1032;

const Bytef* BytesOf(std::string_view text) { return reinterpret_cast<const Bytef*>(text.data()); }

std::string Checksum(std::string_view text) {
  const uLong sum = crc32_z(0, BytesOf(text), text.size());
  std::string bytes;
  for (std::size_t i = 0; i < kChecksumBytes; ++i) bytes += static_cast<char>(sum >> (8 * i));
  return bytes;
}

// It can only run out of memory. It then gives nothing, and readers find no valid stream.
std::string Deflate(std::string_view plain, int window_bits, int strategy) {
  z_stream stream{};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, window_bits, MAX_MEM_LEVEL,
                   strategy) != Z_OK) {
    return "";
  }
  std::string packed(deflateBound(&stream, plain.size()), '\0');
  stream.next_in = BytesOf(plain);
  stream.avail_in = static_cast<uInt>(plain.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  packed.resize(deflate(&stream, Z_FINISH) == Z_STREAM_END ? stream.total_out : 0);
  deflateEnd(&stream);
  return packed;
}

// Whether `packed` fills `plain` exactly.
bool InflateInto(std::string& plain, std::string_view packed) {
  z_stream stream{};
  if (inflateInit(&stream) != Z_OK) return false;
  inflateValidate(&stream, 0);  // The record's own checksum covers it, at a fifth of the cost.
  stream.next_in = BytesOf(packed);
  stream.avail_in = static_cast<uInt>(packed.size());
  stream.next_out = reinterpret_cast<Bytef*>(plain.data());
  stream.avail_out = static_cast<uInt>(plain.size());
  const bool exact = inflate(&stream, Z_FINISH) == Z_STREAM_END && stream.avail_out == 0;
  inflateEnd(&stream);
  return exact;
}

}  // namespace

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

std::string Writer::Frame(char kind) const {
  std::string record(kMagic);
  record += static_cast<char>(kFormatVersion);
  record += kind;
  record += fields_;
  return record + Checksum(record);
}

std::string Writer::FrameCompressed(char kind) const {
  std::string packed = Deflate(fields_, MAX_WBITS, Z_DEFAULT_STRATEGY);
  // Every node fetches this, so a large one is worth a second try. Values that are alike but for
  // some numbers pack better when each is matched against its neighbours only.
  constexpr std::size_t kLargeBytes = std::size_t{16} << 10;
  constexpr int kNearWindowBits = 10;
  if (packed.size() > kLargeBytes && packed.size() < kMaxCompressedBytes) {
    std::string near = Deflate(fields_, kNearWindowBits, Z_FILTERED);
    if (!near.empty() && near.size() < packed.size()) packed = std::move(near);
  }
  return Writer().Number(fields_.size()).Text(packed).Frame(kind);
}

Reader::Reader(std::string_view record, char kind) {
  Require(record.size() >= kHeaderBytes && record.starts_with(kMagic), "muster did not write it");
  if (!status_.ok()) return;
  Require(record.size() >= kHeaderBytes + kChecksumBytes, "it is cut short");
  if (!status_.ok()) return;
  const std::string_view body = record.substr(0, record.size() - kChecksumBytes);
  rest_ = body.substr(kHeaderBytes);
  Require(record.ends_with(Checksum(body)), "its checksum is wrong");
  if (!status_.ok()) return;
  const int version = static_cast<unsigned char>(record[kMagic.size()]);
  if (version > kFormatVersion) {
    status_ = absl::FailedPreconditionError(absl::StrCat("has format version ", version,
                                                         ", and this release of muster reads only ",
                                                         kFormatVersion, ": upgrade this node"));
    rest_ = {};
    return;
  }
  Require(version > 0, "muster did not write it");
  Require(body[kHeaderBytes - 1] == kind, "it is a record of another kind");
}

void Reader::Inflate() {
  uLongf size = Bits();
  Require(size <= kMaxInflatedBytes, "it would inflate past its limit of 64 MiB");
  const std::string_view packed = Take(Bits());
  Require(packed.size() <= kMaxCompressedBytes, "it is past its limit of 1.5 MiB compressed");
  Require(size <= packed.size() * kMaxDeflateRatio, "it cannot inflate to its stated size");
  if (!status_.ok()) return;
  inflated_.resize(size);
  rest_ = inflated_;
  Require(InflateInto(inflated_, packed), "it does not inflate to its stated size");
}

void Reader::Require(bool condition, const char* fault) {
  if (condition) return;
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
  Require(false, rest_.empty() ? "it is cut short" : "a number is too long");
  return 0;
}

std::int64_t Reader::Number(std::int64_t max) {
  const std::uint64_t number = Bits();
  Require(number <= static_cast<std::uint64_t>(max), "a field is past its limit");
  return status_.ok() ? static_cast<std::int64_t>(number) : 0;
}

int Reader::Signed() { return static_cast<int>(Number(std::numeric_limits<std::uint32_t>::max())); }

std::string Reader::Text(std::size_t max_bytes) {
  return std::string(Take(Number(static_cast<std::int64_t>(max_bytes))));
}

std::vector<std::string> Reader::Texts(std::size_t max_count, std::size_t max_bytes) {
  const auto count = static_cast<std::size_t>(Number(static_cast<std::int64_t>(max_count)));
  std::vector<std::string> texts;
  texts.reserve(count);
  while (texts.size() < count)
    texts.emplace_back(Take(Number(static_cast<std::int64_t>(max_bytes))));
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
