#include "muster/container.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <mutex>
#include <set>
#include <utility>

#include "base/shell.h"
#include "base/text.h"
#include "io/files.h"
#include "process/watched_process.h"

namespace muster {
namespace {

using core::Fd;
using process::Request;
using process::WatchedProcess;

// Errors leave `text` out, since it may be a secret.
absl::Status CheckText(const std::string& what, const std::string& text) {
  if (text.find('\0') != std::string::npos) {
    return absl::InvalidArgumentError(what + " contains a NUL byte");
  }
  if (text.size() > process::kMaxExecString) {
    return absl::InvalidArgumentError(what + " is longer than the system's limit of 128 KiB");
  }
  return absl::OkStatus();
}

absl::Status CheckVariable(const std::string& name, const std::string& value) {
  if (name.empty()) return absl::InvalidArgumentError("a variable's name is empty");
  const std::string what = "the variable " + core::Quote(name.substr(0, name.find('=')));
  if (name.find('=') != std::string::npos) {
    return absl::InvalidArgumentError(what + " has \"=\" in its name");
  }
  return CheckText(what, name + "=" + value);
}

absl::Status CheckSpec(const ContainerSpec& spec) {
  if (spec.argv.empty() == spec.shell_line.empty()) {
    return absl::InvalidArgumentError("a container needs argv or shell_line, and not both");
  }
  if (!spec.argv.empty() && spec.argv[0].empty()) {
    return absl::InvalidArgumentError("the program's name is empty");
  }
  if ((spec.stdout_fd >= 0 && !spec.stdout_path.empty()) ||
      (spec.stderr_fd >= 0 && !spec.stderr_path.empty())) {
    return absl::InvalidArgumentError("a stream has both a path and a descriptor");
  }
  if (spec.rank.value_or(0) < 0) return absl::InvalidArgumentError("rank is negative");
  if (spec.grace_period < Duration::zero()) {
    return absl::InvalidArgumentError("grace_period is negative");
  }
  absl::Status status = CheckText("shell_line", spec.shell_line);
  status.Update(CheckText("working_dir", spec.working_dir));
  status.Update(CheckText("stdin_path", spec.stdin_path));
  status.Update(CheckText("stdout_path", spec.stdout_path));
  status.Update(CheckText("stderr_path", spec.stderr_path));
  for (std::size_t i = 0; i < spec.argv.size(); ++i) {
    status.Update(CheckText("argument " + std::to_string(i), spec.argv[i]));
  }
  for (const auto& [name, value] : spec.env) status.Update(CheckVariable(name, value));
  return status;
}

absl::StatusOr<Fd> OpenStream(const std::string& path, int fd, int flags) {
  if (fd >= 0) return core::Duplicate(fd);
  if (path.empty()) return Fd();
  return core::OpenFile(path, flags);
}

// A negative offset counts from the end.
absl::StatusOr<LogChunk> ReadFilePart(const std::string& path, std::int64_t offset,
                                      std::size_t max_bytes) {
  if (access(path.c_str(), F_OK) != 0 && errno == ENOENT) {
    return absl::NotFoundError("there is no file " + core::Quote(path));
  }
  const absl::StatusOr<Fd> file = core::OpenFile(path, O_RDONLY);
  if (!file.ok()) return file.status();
  struct stat about {};
  if (fstat(file->get(), &about) != 0 || !S_ISREG(about.st_mode)) {
    return absl::FailedPreconditionError(core::Quote(path) + " is not a regular file");
  }
  const std::int64_t size = about.st_size;
  const std::int64_t start = std::clamp<std::int64_t>(offset < 0 ? size + offset : offset, 0, size);
  std::string text(std::min<std::uint64_t>(max_bytes, size - start), '\0');
  const ssize_t got = pread(file->get(), text.data(), text.size(), start);
  if (const int error = errno; got < 0) {
    return core::SystemError(error, "cannot read " + core::Quote(path));
  }
  text.resize(got);
  return LogChunk{.text = std::move(text), .next_offset = start + got};
}

ContainerState StateOf(const WatchedProcess* run, const std::optional<ExitStatus>& exit) {
  if (run == nullptr) return ContainerState::kNotStarted;
  if (!exit) return ContainerState::kRunning;
  return exit->ok() ? ContainerState::kCompleted : ContainerState::kFailed;
}

}  // namespace

Environment CurrentEnvironment() {
  Environment env;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const char* equals = std::strchr(*entry, '=');
    if (equals != nullptr && equals != *entry) {
      env.emplace(std::string(*entry, equals - *entry), equals + 1);
    }
  }
  return env;
}

std::string ToString(const ExitStatus& status) {
  if (status.signal == 0) return "exit code " + std::to_string(status.code);
  const char* name = sigabbrev_np(status.signal);
  return "signal " + std::to_string(status.signal) +
         (name != nullptr ? " (SIG" + std::string(name) + ")" : "");
}

std::string_view ToString(ContainerState state) {
  switch (state) {
    case ContainerState::kNotStarted:
      return "not started";
    case ContainerState::kRunning:
      return "running";
    case ContainerState::kCompleted:
      return "completed";
    case ContainerState::kFailed:
      return "failed";
  }
  return "unknown";
}

class Container::Impl {
 public:
  explicit Impl(ContainerSpec checked) : spec(std::move(checked)) {
    if (spec.argv.empty()) spec.argv = {"/bin/sh", "-c", spec.shell_line};
  }

  std::shared_ptr<WatchedProcess> Latest() const {
    const std::lock_guard lock(mutex);
    return run;
  }

  absl::StatusOr<ExitStatus> Await(std::optional<Request::Kind> first,
                                   const CallOptions& options) const {
    const std::shared_ptr<WatchedProcess> latest = Latest();
    if (!latest) return absl::FailedPreconditionError("the container has not been started");
    if (first) latest->Send(*first);
    return latest->Wait(options);
  }

  // Needs the mutex.
  process::Program MakeProgram() const {
    process::Program program{.argv = spec.argv, .env = spec.env, .working_dir = spec.working_dir};
    if (spec.inherit_env) program.env.merge(CurrentEnvironment());
    for (const std::string& name : removed) program.env.erase(name);
    return program;
  }

  mutable std::mutex mutex;  // For spec.env and what follows it.
  ContainerSpec spec;
  std::set<std::string> removed;
  std::shared_ptr<WatchedProcess> run;
};

absl::StatusOr<Container> Container::Create(ContainerSpec spec) {
  if (absl::Status valid = CheckSpec(spec); !valid.ok()) return valid;
  return Container(std::make_unique<Impl>(std::move(spec)));
}

Container::Container(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Container::Container(Container&& other) noexcept = default;
Container& Container::operator=(Container&& other) noexcept = default;
Container::~Container() = default;

absl::Status Container::UpdateEnv(
    const std::map<std::string, std::optional<std::string>>& changes) {
  for (const auto& [name, value] : changes) {
    if (absl::Status valid = CheckVariable(name, value.value_or("")); !valid.ok()) return valid;
  }
  const std::lock_guard lock(impl_->mutex);
  for (const auto& [name, value] : changes) {
    if (value) {
      impl_->spec.env[name] = *value;
      impl_->removed.erase(name);
    } else {
      impl_->spec.env.erase(name);
      impl_->removed.insert(name);
    }
  }
  return absl::OkStatus();
}

absl::Status Container::Start() {
  const std::lock_guard lock(impl_->mutex);
  if (impl_->run && !impl_->run->Poll()) {
    return absl::FailedPreconditionError("the container is already running");
  }
  const ContainerSpec& spec = impl_->spec;
  process::Program program = impl_->MakeProgram();
  // Before the logs are emptied.
  if (const auto file = process::FindProgram(program); !file.ok()) return file.status();

  // Always O_APPEND, so that two streams in one file never overwrite each other.
  const int for_log = O_WRONLY | O_CREAT | O_APPEND | (spec.append_logs ? 0 : O_TRUNC);
  const absl::StatusOr<Fd> streams[] = {OpenStream(spec.stdin_path, -1, O_RDONLY),
                                        OpenStream(spec.stdout_path, spec.stdout_fd, for_log),
                                        OpenStream(spec.stderr_path, spec.stderr_fd, for_log)};
  for (int i = 0; i < 3; ++i) {
    if (!streams[i].ok()) return streams[i].status();
    program.streams[i] = streams[i]->get();
  }
  auto run = WatchedProcess::Start(
      program, {.foreground = spec.foreground, .grace = spec.grace_period}, spec.on_exit);
  if (!run.ok()) return run.status();
  impl_->run = *std::move(run);
  return absl::OkStatus();
}

ContainerState Container::state() const {
  const auto run = impl_->Latest();
  return StateOf(run.get(), run ? run->Poll() : std::nullopt);
}

std::optional<int> Container::rank() const { return impl_->spec.rank; }

int Container::pid() const {
  const auto run = impl_->Latest();
  return run ? run->pid() : 0;
}

std::optional<ExitStatus> Container::Poll() const {
  const auto run = impl_->Latest();
  return run ? run->Poll() : std::nullopt;
}

absl::StatusOr<ExitStatus> Container::Wait(const CallOptions& options) const {
  return impl_->Await(std::nullopt, options);
}

absl::StatusOr<ExitStatus> Container::Stop(const CallOptions& options) {
  return impl_->Await(Request::Kind::kStop, options);
}

absl::StatusOr<ExitStatus> Container::Kill(const CallOptions& options) {
  return impl_->Await(Request::Kind::kKill, options);
}

absl::Status Container::Signal(int signal) {
  if (signal <= 0 || signal >= NSIG) {
    return absl::InvalidArgumentError(std::to_string(signal) + " is not a signal");
  }
  const auto run = impl_->Latest();
  if (!run || run->worker_ended())
    return absl::FailedPreconditionError("the worker is not running");
  run->Send(Request::Kind::kSignalWorker, signal);
  return absl::OkStatus();
}

absl::StatusOr<LogChunk> Container::ReadLog(LogStream stream, const ReadLogOptions& options) const {
  const bool out = stream == LogStream::kStdout;
  const std::string& path = out ? impl_->spec.stdout_path : impl_->spec.stderr_path;
  if (path.empty()) {
    return absl::FailedPreconditionError(std::string(out ? "stdout" : "stderr") +
                                         " does not go to a file");
  }
  return ReadFilePart(path, options.offset, options.max_bytes);
}

absl::StatusOr<std::string> Container::Tail(LogStream stream, std::size_t max_bytes) const {
  // One byte more shows whether the first line is whole.
  const std::int64_t size = std::min<std::uint64_t>(max_bytes, INT64_MAX - 1) + 1;
  const absl::StatusOr<LogChunk> end =
      ReadLog(stream, {.offset = -size, .max_bytes = static_cast<std::size_t>(size)});
  if (!end.ok()) return end.status();
  return std::string(core::LastLines(end->text, max_bytes));
}

std::string Container::Describe(const DescribeOptions& options) const {
  const std::lock_guard lock(impl_->mutex);
  const ContainerSpec& spec = impl_->spec;
  const WatchedProcess* run = impl_->run.get();
  const std::optional<ExitStatus> exit = run != nullptr ? run->Poll() : std::nullopt;

  std::string line = spec.rank ? "rank " + std::to_string(*spec.rank) + ", " : "";
  if (run != nullptr) line += "pid " + std::to_string(run->pid()) + ", ";
  line += ToString(StateOf(run, exit));
  if (exit && !exit->ok()) line += " with " + ToString(*exit);
  std::vector<std::string> words;
  if (options.with_env) {
    for (const auto& [name, value] : spec.env) words.push_back(name + "=" + value);
  }
  words.insert(words.end(), spec.argv.begin(), spec.argv.end());
  return line + ": " + core::ShellWords(words);
}

}  // namespace muster
