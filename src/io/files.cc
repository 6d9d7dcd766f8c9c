#include "io/files.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/status.h"
#include "base/text.h"

namespace muster::core {
namespace {

absl::StatusOr<Pipe> AboveStandardStreams(const Fd& first, const Fd& second) {
  absl::StatusOr<Fd> read = Duplicate(first.get());
  if (!read.ok()) return read.status();
  absl::StatusOr<Fd> write = Duplicate(second.get());
  if (!write.ok()) return write.status();
  return Pipe{*std::move(read), *std::move(write)};
}

}  // namespace

absl::Status SystemError(int error, const std::string& what) {
  const bool exhausted = error == ENOMEM || error == EMFILE || error == ENFILE || error == EAGAIN ||
                         error == ENOSPC || error == EDQUOT;
  return {exhausted ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kFailedPrecondition,
          what + ": " + ErrorText(error)};
}

absl::StatusOr<Fd> Duplicate(int fd) {
  Fd copy(fcntl(fd, F_DUPFD_CLOEXEC, 3));
  if (const int error = errno; !copy) {
    return SystemError(error, "cannot use descriptor " + std::to_string(fd));
  }
  return copy;
}

absl::StatusOr<Pipe> MakePipe() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return SystemError(errno, "cannot make a pipe");
  return AboveStandardStreams(Fd(ends[0]), Fd(ends[1]));
}

absl::StatusOr<Pipe> MakeMessagePipe() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    return SystemError(errno, "cannot make a pair of sockets");
  }
  return AboveStandardStreams(Fd(ends[0]), Fd(ends[1]));
}

absl::Status MakeFolders(const std::string& path) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string folder = path.substr(0, end);
    if (mkdir(folder.c_str(), 0777) == 0) continue;
    const int error = errno;
    struct stat existing {};
    if (stat(folder.c_str(), &existing) == 0 && S_ISDIR(existing.st_mode)) continue;
    return SystemError(error == EEXIST ? ENOTDIR : error,
                       "cannot make the folder " + Quote(folder));
  }
  return absl::OkStatus();
}

absl::StatusOr<Fd> OpenFile(const std::string& path, int flags) {
  const std::size_t slash = path.rfind('/');
  if ((flags & O_CREAT) != 0 && slash != std::string::npos && slash != 0) {
    if (absl::Status made = MakeFolders(path.substr(0, slash)); !made.ok()) return made;
  }
  const Fd file(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666));
  if (const int error = errno; !file) {
    const absl::Status status = SystemError(error, "cannot open " + Quote(path));
    return error == EEXIST ? absl::AlreadyExistsError(status.message()) : status;
  }
  fcntl(file.get(), F_SETFL, flags & O_APPEND);
  return Duplicate(file.get());
}

std::string ReadStart(const std::string& path, std::size_t max_bytes) {
  const Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  std::string text(file ? max_bytes : 0, '\0');
  text.resize(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0));
  return text;
}

absl::Status WriteNewFile(const std::string& path, std::string_view bytes) {
  const absl::StatusOr<Fd> file = OpenFile(path, O_WRONLY | O_CREAT | O_EXCL);
  if (!file.ok()) return file.status();
  const int error = WriteAll(file->get(), bytes);
  return error == 0 ? absl::OkStatus() : SystemError(error, "cannot write " + Quote(path));
}

std::string_view LastLines(std::string_view text, std::size_t max_bytes) {
  if (text.size() <= max_bytes) return text;
  const std::size_t cut = text.size() - max_bytes;
  const std::size_t newline = text.find('\n', cut - 1);
  return text.substr(newline < text.size() - 1 ? newline + 1 : cut);
}

}  // namespace muster::core
