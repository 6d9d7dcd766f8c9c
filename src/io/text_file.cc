#include "io/text_file.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "base/fd.h"
#include "base/status.h"
#include "base/text.h"
#include "io/loop.h"

namespace muster::core {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

absl::Status Unreadable(int error) {
  return absl::InvalidArgumentError("cannot be read: " + ErrorText(error));
}

absl::StatusOr<std::string> ReadAll(int fd, std::size_t max_bytes, Duration patience) {
  const TimePoint deadline = Later(std::chrono::steady_clock::now(), patience);
  std::string text;
  std::array<char, 4096> buffer{};
  while (text.size() <= max_bytes) {
    constexpr int kPollMillis = 100;
    pollfd readable{.fd = fd, .events = POLLIN, .revents = 0};
    if (poll(&readable, 1, kPollMillis) > 0) {
      const ssize_t got = read(fd, buffer.data(), buffer.size());
      if (got == 0) return text;
      if (got < 0 && errno != EINTR && errno != EAGAIN) return Unreadable(errno);
      if (got > 0) text.append(buffer.data(), got);
    }
    if (std::chrono::steady_clock::now() >= deadline) {
      return absl::InvalidArgumentError("did not come to its end in " + FormatDuration(patience));
    }
  }
  return absl::InvalidArgumentError(
      absl::StrCat("is larger than the limit of ", max_bytes >> 10, " KiB"));
}

}  // namespace

absl::StatusOr<std::string> ReadTextFile(const std::string& path, std::size_t max_bytes,
                                         Duration patience) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  if (!file) return Unreadable(errno);
  absl::StatusOr<std::string> text = ReadAll(file.get(), max_bytes, patience);
  if (!text.ok()) return text;
  if (text->find('\0') != std::string::npos) {
    return absl::InvalidArgumentError("is binary or UTF-16: save it as UTF-8 text");
  }
  if (text->starts_with(kByteOrderMark)) text->erase(0, kByteOrderMark.size());
  return text;
}

}  // namespace muster::core
