#include "launch/shared_stdin.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

namespace muster::launch {
namespace {

// A worker's pipe holds one page, so it is writable only when the worker has read all of it.
constexpr std::int64_t kChunkBytes = PIPE_BUF;

absl::Status TooLong() {
  return absl::OutOfRangeError(
      "cannot give this worker its input: muster keeps only the last 64 MiB of a piped stdin; "
      "redirect stdin from a file instead");
}

}  // namespace

bool GetsTerminal(int workers) { return workers == 1 && tcgetpgrp(STDIN_FILENO) == getpgrp(); }

SharedStdin::SharedStdin() : start_(lseek(STDIN_FILENO, 0, SEEK_CUR)) {
  struct stat about = {};
  if (fstat(STDIN_FILENO, &about) == 0) type_ = about.st_mode & S_IFMT;
}

absl::StatusOr<core::Fd> SharedStdin::Reopen() const {
  absl::StatusOr<core::Fd> file = core::OpenFile("/proc/self/fd/0", O_RDONLY);
  if (file.ok()) lseek(file->get(), start_, SEEK_SET);
  return file;
}

absl::StatusOr<core::Fd> SharedStdin::Open(const void* group, int local_rank) {
  // Workers are not in the terminal's foreground, so reading it would suspend them.
  if (isatty(STDIN_FILENO) != 0) return core::OpenFile("/dev/null", O_RDONLY);
  if (type_ == S_IFREG) {
    // Under sudo, say, the file may be another user's. Then it is copied as a pipe is.
    if (absl::StatusOr<core::Fd> file = Reopen(); file.ok()) return file;
  } else if (type_ != S_IFIFO && type_ != S_IFSOCK) {
    return core::Fd();
  }
  if (known_ > kKeptBytes) return TooLong();
  if (type_ == S_IFIFO && !peephole_.read) {
    absl::StatusOr<core::Pipe> peephole = core::MakePipe();
    if (!peephole.ok()) return peephole.status();
    peephole_ = *std::move(peephole);
  }
  absl::StatusOr<core::Pipe> pipe = core::MakePipe();
  if (!pipe.ok()) return pipe.status();
  fcntl(pipe->write.get(), F_SETPIPE_SZ, kChunkBytes);
  fcntl(pipe->write.get(), F_SETFL, O_NONBLOCK);
  readers_.push_back({*std::move(pipe), group, local_rank});
  return core::Duplicate(readers_.back().pipe.read.get());
}

void SharedStdin::AddTo(core::PollSet& set) {
  if (!status_.ok()) return;
  bool wanted = false;
  for (Reader& reader : readers_) {
    reader.starved = reader.starved && reader.sent == known_ && !ended_;
    wanted |= reader.starved;
    if (reader.starved || !reader.pipe.write) continue;
    set.Add(reader.pipe.write.get(), POLLOUT, [this, &reader] { Feed(reader); });
  }
  if (wanted) set.Add(STDIN_FILENO, POLLIN, [this] { Peek(); });
}

void SharedStdin::Feed(Reader& reader) {
  TakeUpTo(reader.sent);
  if (reader.sent < known_ - kKeptBytes) {
    failed_reader_ = reader.local_rank;
    status_ = TooLong();
    return;
  }
  if (reader.sent == known_) {
    reader.starved = true;
    if (ended_) reader.pipe = {};
    return;
  }
  const std::int64_t at = reader.sent % kKeptBytes;
  const std::int64_t size = std::min({kChunkBytes, known_ - reader.sent, kKeptBytes - at});
  reader.sent += std::max<ssize_t>(write(reader.pipe.write.get(), &kept_[at], size), 0);
}

void SharedStdin::Peek() {
  char chunk[kChunkBytes];
  const std::int64_t at = known_ % kKeptBytes;
  ssize_t size = std::min(kChunkBytes, kKeptBytes - at);
  if (type_ == S_IFIFO) {
    size = tee(STDIN_FILENO, peephole_.write.get(), size, SPLICE_F_NONBLOCK);
    if (size > 0) size = read(peephole_.read.get(), chunk, size);
  } else if (type_ == S_IFSOCK) {
    size = recv(STDIN_FILENO, chunk, size, MSG_PEEK | MSG_DONTWAIT);
  } else {
    size = pread(STDIN_FILENO, chunk, size, start_ + known_);
  }
  if (size < 0) {
    if (errno != EAGAIN && errno != EINTR) status_ = core::SystemError(errno, "cannot read stdin");
    return;
  }
  kept_.replace(at, size, chunk, size);
  known_ += size;
  ended_ = size == 0;
}

void SharedStdin::TakeUpTo(std::int64_t offset) {
  if (offset <= taken_) return;
  // Never more than is there, in case another process shares stdin and has read it.
  int available = 0;
  ioctl(STDIN_FILENO, FIONREAD, &available);
  char chunk[kChunkBytes];
  const std::int64_t size = std::min<std::int64_t>(offset - taken_, available);
  if (size > 0 && read(STDIN_FILENO, chunk, size) < 0) {
    status_ = core::SystemError(errno, "cannot read stdin");
  }
  taken_ = offset;
}

void SharedStdin::Close(const void* group) {
  for (const Reader& reader : readers_) {
    int unread = 0;
    ioctl(reader.pipe.read.get(), FIONREAD, &unread);
    TakeUpTo(reader.sent - unread);
  }
  readers_.remove_if([&](const Reader& reader) { return reader.group == group; });
  failed_reader_ = 0;
  status_ = absl::OkStatus();
}

}  // namespace muster::launch
