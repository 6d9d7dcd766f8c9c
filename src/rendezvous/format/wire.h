// The framing and the field types of stored records. docs/formats.md specifies them.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "muster/kv.h"

namespace muster::rendezvous {

// Raised only when older releases must not read a record. They skip fields that are appended.
inline constexpr int kPlainVersion = 1;
inline constexpr int kCompressedVersion = 2;

// The four bytes that end a record: the CRC-32 of `text`.
std::string Checksum(std::string_view text);

// Revisions as offsets from the lowest, packed at the width of the largest. Every node of a job
// receives this list, so its size decides the traffic of a rendezvous.
class RevisionList {
 public:
  RevisionList() = default;
  explicit RevisionList(const std::vector<Revision>& revisions);

  int size() const { return size_; }
  Revision at(int index) const;
  std::optional<int> Find(Revision revision) const;

 private:
  friend class Reader;
  friend class Writer;

  int size_ = 0;
  Revision base_ = 0;
  int width_ = 0;
  std::string bits_;
};

class Writer {
 public:
  Writer& Number(std::uint64_t number);
  Writer& Signed(int number);
  Writer& Text(std::string_view text);
  Writer& Texts(const std::vector<std::string>& texts);
  Writer& Revisions(const RevisionList& list);

  // The fields so far, as a record of this kind.
  std::string Frame(char kind, int version = kPlainVersion) const;
  std::string FrameCompressed(char kind) const;

 private:
  std::string fields_;
};

// After the first fault every field reads as zero or empty, so check status() once, at the end.
class Reader {
 public:
  // `record` must outlive the Reader.
  Reader(std::string_view record, char kind, bool compressed);
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  std::uint64_t Bits();
  // The default leaves room for arithmetic on what was read.
  std::int64_t Number(std::int64_t max = std::numeric_limits<std::int64_t>::max() / 4);
  int Int(int max = std::numeric_limits<int>::max()) { return static_cast<int>(Number(max)); }
  int Signed();
  bool Flag() { return Number(1) != 0; }
  template <class Enum>
  Enum Choice(Enum last) {
    return static_cast<Enum>(Number(static_cast<std::int64_t>(last)));
  }
  // It lasts as long as the Reader.
  std::string_view Text(std::size_t max_bytes);
  std::vector<std::string> Texts(std::size_t max_count, std::size_t max_bytes);
  RevisionList Revisions();
  // The record ends here, as one does that was written before the next field was added.
  bool AtEnd() const { return rest_.empty(); }

  void Require(bool condition, const char* fault) {
    if (!condition) Fail(fault);
  }
  const absl::Status& status() const { return status_; }

 private:
  void Inflate();
  void Fail(const char* fault);
  std::string_view Take(std::uint64_t bytes);

  std::string_view rest_;
  std::unique_ptr<char[]> inflated_;
  absl::Status status_;
};

}  // namespace muster::rendezvous
