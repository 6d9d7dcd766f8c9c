#include "cli/output.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "absl/strings/escaping.h"
#include "base/fd.h"
#include "base/status.h"
#include "base/terminal.h"
#include "base/text.h"
#include "cli/exit_code.h"
#include "cli/signals.h"
#include "muster/log.h"

namespace muster::cli {
namespace {

// After a failed read: whether to try again. It waits if the stream is non-blocking.
bool ShouldRetry(int fd, short event) {
  if (errno != EINTR && errno != EAGAIN) return false;
  pollfd entry{fd, event, 0};
  if (StopSignal() == 0) poll(&entry, 1, -1);
  errno = EINTR;
  return StopSignal() == 0;
}

// Returns 0, or errno.
int WriteAll(int fd, std::string_view text) {
  return core::WriteAll(fd, text, [] { return StopSignal() != 0; });
}

absl::Status StreamError(const std::string& what, int error) {
  if (error == EINTR) return core::StoppedError();
  return WithExitCode(absl::UnknownError(what + ": " + std::generic_category().message(error)),
                      error == EPIPE ? kExitBrokenPipe : kExitStreamFailed);
}

}  // namespace

absl::StatusOr<int> Print(std::string_view text) {
  const int error = WriteAll(STDOUT_FILENO, text);
  if (error != 0) return StreamError("cannot write to stdout", error);
  return kExitDone;
}

absl::Status CheckStdout() {
  pollfd entry{STDOUT_FILENO, 0, 0};
  const bool broken = poll(&entry, 1, 0) > 0 && (entry.revents & POLLERR) != 0;
  return broken ? StreamError("cannot write to stdout", EPIPE) : absl::OkStatus();
}

void Tell(std::string_view message) {
  FlushLog();
  WriteAll(STDERR_FILENO, "muster: " + core::Harmless(message) + "\n");
}

absl::StatusOr<std::string> ReadStdin(std::size_t limit) {
  std::string text;
  std::array<char, 65536> buffer;
  while (StopSignal() == 0) {
    const ssize_t size = read(STDIN_FILENO, buffer.data(), buffer.size());
    if (size == 0) return text;
    if (size < 0 && !ShouldRetry(STDIN_FILENO, POLLIN)) {
      return StreamError("cannot read stdin", errno);
    }
    if (size > 0) text.append(buffer.data(), size);
    if (text.size() > limit) {
      return absl::InvalidArgumentError("stdin is over the limit of " + std::to_string(limit) +
                                        " bytes");
    }
  }
  return core::StoppedError();
}

std::string Printable(std::string_view text) { return absl::CHexEscape(core::ToAbsl(text)); }

std::string Readable(std::string_view text) {
  std::string shown;
  for (const char c : text) shown += c >= ' ' && c <= '~' ? std::string(1, c) : Printable({&c, 1});
  return shown;
}

std::string FormatTable(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    // A row's last cell may run on without widening its column.
    for (std::size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string table;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      table += row[i];
      if (i + 1 < row.size()) table.append(widths[i] - row[i].size() + 2, ' ');
    }
    table += '\n';
  }
  return table;
}

}  // namespace muster::cli
