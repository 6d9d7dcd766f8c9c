// One worker process, with everything that it starts.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "muster/call.h"

namespace muster {

using Environment = std::map<std::string, std::string>;

// This process's variables. Not while another thread sets them.
Environment CurrentEnvironment();

struct ExitStatus {
  int code = 0;    // As a shell has it: 128 + N after signal N.
  int signal = 0;  // Not 0 if a signal ended the process.

  bool ok() const { return code == 0; }
  friend bool operator==(const ExitStatus&, const ExitStatus&) = default;
};

// "exit code 7" or "signal 11 (SIGSEGV)".
std::string ToString(const ExitStatus& status);

struct ContainerSpec {
  // Give one of these two. argv[0] is looked for in the worker's own PATH, and no shell sees argv.
  std::vector<std::string> argv{};
  std::string shell_line{};  // For /bin/sh -c.

  std::optional<int> rank{};  // Names the worker in descriptions; it sets no variable.
  Environment env{};          // On top of the inherited variables.
  bool inherit_env = true;
  std::string working_dir{};  // Empty: this process's.

  // Empty: this process's stream. The two outputs may be one file, and their folders are made.
  // Relative paths are not taken from working_dir.
  std::string stdin_path{};
  std::string stdout_path{};
  std::string stderr_path{};
  bool append_logs = true;  // Otherwise each Start empties the files.
  // Instead of a path. They stay the caller's, and need to be open only during Start.
  int stdout_fd = -1;
  int stderr_fd = -1;

  // If this process is in the foreground of a terminal, the worker takes its place there while it
  // runs: it can read the keyboard, Ctrl-C goes to it alone, and Ctrl-Z suspends both.
  bool foreground = false;
  Duration grace_period{10'000};  // Between TERM and KILL.
  // Called the moment that the worker's own process ends, on a thread of the container's, and
  // before Wait returns. It must not block, throw or destroy the container.
  std::function<void(ExitStatus)> on_exit{};
};

enum class ContainerState { kNotStarted, kRunning, kCompleted, kFailed };

// "not started", "running", "completed" or "failed".
std::string_view ToString(ContainerState state);

enum class LogStream { kStdout, kStderr };

struct ReadLogOptions {
  std::int64_t offset = 0;  // If negative, it counts from the end.
  std::size_t max_bytes = std::size_t{1} << 20;
};

struct DescribeOptions {
  // The spec's variables, which may be secrets. Inherited ones are never shown.
  bool with_env = false;
};

struct LogChunk {
  std::string text{};
  std::int64_t next_offset = 0;  // Pass it to ReadLog to go on.
};

// Runs a worker in a process group of its own, with no descriptors but the standard three and with
// default signal handling. Its parent is a guard, a fork of this process that reaches all that the
// worker starts, in any group or session. None of that outlives the container or this process, even
// if that is killed with SIGKILL. What a worker leaves running gets the grace period to finish if
// the worker succeeded, and is then killed. The container counts as running until all of it is
// gone. Thread-safe.
//
//   kNotStarted --Start--> kRunning --> kCompleted (exit code 0) or kFailed --Start--> ...
class Container {
 public:
  // Checks the spec: InvalidArgument names what is wrong. It starts nothing.
  static absl::StatusOr<Container> Create(ContainerSpec spec);

  Container(Container&& other) noexcept;
  Container& operator=(Container&& other) noexcept;
  // Kills the worker and its descendants, and waits up to 10 s for them to be gone.
  ~Container();

  // Sets variables for later starts, or removes those without a value. If one is invalid
  // (InvalidArgument), none is changed.
  absl::Status UpdateEnv(const std::map<std::string, std::optional<std::string>>& changes);

  // If the worker cannot start, the error says why and the state stays as it was: NotFound or
  // PermissionDenied for the program, another code for all else. FailedPrecondition while running.
  absl::Status Start();

  ContainerState state() const;
  std::optional<int> rank() const;
  int pid() const;                         // Of the latest start; 0 before the first.
  std::optional<ExitStatus> Poll() const;  // Set once the container has ended.

  // The next three return how the worker ended, at once if it has. They fail with
  // FailedPrecondition before the first Start, and with DeadlineExceeded or Cancelled if `options`
  // ends the wait first; a Stop or Kill then still takes its course.
  absl::StatusOr<ExitStatus> Wait(const CallOptions& options = {}) const;
  // Sends TERM to the worker and its descendants, and KILL to what is left after the grace period.
  absl::StatusOr<ExitStatus> Stop(const CallOptions& options = {});
  absl::StatusOr<ExitStatus> Kill(const CallOptions& options = {});

  // Signals the worker's own process, not its descendants. FailedPrecondition unless it is running,
  // and InvalidArgument for a number that is no signal.
  absl::Status Signal(int signal);

  // Reads part of a stream's file. Past the end there is no text. FailedPrecondition if the stream
  // has no file, NotFound if it is not there yet.
  absl::StatusOr<LogChunk> ReadLog(LogStream stream, const ReadLogOptions& options = {}) const;
  // The last lines that fit in `max_bytes`, or the end of one that does not. Fails as ReadLog does.
  absl::StatusOr<std::string> Tail(LogStream stream, std::size_t max_bytes = 4096) const;

  // One line, such as `rank 3, pid 4242, failed with exit code 7: python3 train.py`.
  std::string Describe(const DescribeOptions& options = {}) const;

 private:
  class Impl;
  explicit Container(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace muster
