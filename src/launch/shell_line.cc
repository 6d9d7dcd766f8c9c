#include "launch/shell_line.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/ascii.h"
#include "base/fd.h"
#include "base/status.h"
#include "base/text.h"
#include "io/files.h"
#include "launch/worker_group.h"

namespace muster::launch {
namespace {

std::string LastWords(int file) {
  constexpr off_t kBytes = 200;
  std::string text(kBytes, '\0');
  const off_t start = std::max<off_t>(lseek(file, 0, SEEK_END) - kBytes, 0);
  text.resize(std::max<ssize_t>(pread(file, text.data(), kBytes, start), 0));
  absl::StripAsciiWhitespace(&text);
  return text.empty() ? "" : ": " + core::Quote(text);
}

}  // namespace

absl::Status RunShellLine(const LaunchOptions& options, const std::string& line,
                          const std::string& input, const CallOptions& call) {
  const core::Fd in(memfd_create("input", MFD_CLOEXEC)), out(memfd_create("output", MFD_CLOEXEC));
  if (!out || write(in.get(), input.data(), input.size()) != std::ssize(input)) {
    return core::SystemError(errno, "could not start");
  }
  absl::StatusOr<Container> command =
      Container::Create({.shell_line = line,
                         .env = WithInherited(options.env),
                         .inherit_env = false,
                         .stdin_path = "/proc/self/fd/" + std::to_string(in.get()),
                         .stdout_fd = out.get(),
                         .stderr_fd = out.get()});
  const absl::Status started = command.ok() ? command->Start() : command.status();
  if (!started.ok()) return core::WithContext(started, "could not start");
  const absl::StatusOr<ExitStatus> exit = command->Wait(call);
  if (exit.ok() && exit->ok()) return absl::OkStatus();
  const std::string how = exit.ok() ? "failed with " + ToString(*exit)
                          : call.stop.stop_requested()
                              ? "was cut short"
                              : "did not end within " + core::FormatDuration(*call.timeout);
  return absl::FailedPreconditionError(how + LastWords(out.get()));
}

}  // namespace muster::launch
