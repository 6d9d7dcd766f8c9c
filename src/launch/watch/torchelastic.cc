#include "launch/watch/torchelastic.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "io/files.h"

namespace muster::launch {
namespace {

using Json = nlohmann::json;
using Seconds = std::chrono::duration<double>;

constexpr std::size_t kMaxErrorBytes = 64 << 10;
constexpr std::size_t kMaxTimers = 1'024;  // Of processes, and for each of them.
constexpr double kFurthestSeconds = 1e9;

const Json& Field(const Json& object, const char* name) {
  static const Json kNone;
  return object.is_object() && object.contains(name) ? object[name] : kNone;
}

}  // namespace

std::string ReadErrorFile(const std::string& path) {
  std::string text = core::ReadStart(path, kMaxErrorBytes);
  const Json error = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  const Json& message = Field(error, "message");
  for (const Json* part : {&Field(Field(message, "extraInfo"), "py_callstack"),
                           &Field(message, "message"), &message}) {
    if (!part->is_string()) continue;
    const Json& summary = Field(message, "message");
    text = part->get<std::string>();
    if (summary.is_string() && text.find(summary.get<std::string>()) == std::string::npos) {
      text += '\n' + summary.get<std::string>();
    }
    break;
  }
  return text;
}

FileTimers::~FileTimers() {
  if (fifo_) unlink(path_.c_str());
}

absl::Status FileTimers::Listen(const std::string& path) {
  struct stat old = {};
  if (lstat(path.c_str(), &old) == 0 && (S_ISFIFO(old.st_mode) || old.st_size == 0)) {
    unlink(path.c_str());
  }
  if (mkfifo(path.c_str(), 0600) != 0) {
    return core::SystemError(errno, "cannot make the timer file " + core::Quote(path));
  }
  path_ = path;
  // For writing too, so that it never ends.
  absl::StatusOr<core::Fd> fifo = core::OpenFile(path, O_RDWR);
  if (!fifo.ok()) return fifo.status();
  fifo_ = *std::move(fifo);
  return absl::OkStatus();
}

void FileTimers::AddTo(core::PollSet& set) {
  if (fifo_) set.Add(fifo_.get(), POLLIN, [this] { Read(); });
}

void FileTimers::Read() {
  char buffer[PIPE_BUF];
  pending_.append(buffer, std::max<ssize_t>(read(fifo_.get(), buffer, sizeof buffer), 0));
  for (std::size_t end = 0; (end = pending_.find('\n')) != std::string::npos;) {
    Take(pending_.substr(0, end));
    pending_.erase(0, end + 1);
  }
  if (pending_.size() > PIPE_BUF) pending_.clear();  // No request is longer.
}

void FileTimers::Take(const std::string& line) {
  const Json request = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  const Json &pid = Field(request, "pid"), &scope = Field(request, "scope_id");
  const Json &expiry = Field(request, "expiration_time"), &signal = Field(request, "signal");
  if (!pid.is_number_integer() || !scope.is_string() || !expiry.is_number() ||
      !signal.is_number_integer()) {
    return;
  }
  if (timers_.size() >= kMaxTimers) {
    std::erase_if(timers_, [](const auto& process) { return kill(process.first, 0) != 0; });
  }
  auto& timers = timers_[pid.get<pid_t>()];
  timers.erase(scope.get<std::string>());
  // As under torchrun, a timer with no signal ends nothing.
  if (expiry.get<double>() < 0 || signal.get<int>() <= 0 || timers.size() >= kMaxTimers) return;
  const Seconds wall = std::chrono::system_clock::now().time_since_epoch();
  const Seconds left(std::clamp(expiry.get<double>() - wall.count(), 0.0, kFurthestSeconds));
  const TimePoint now = std::chrono::steady_clock::now();
  timers[scope.get<std::string>()] = {{now, now + std::chrono::ceil<Duration>(left)},
                                      signal.get<int>()};
}

std::optional<Deadline> FileTimers::DeadlineOf(pid_t pid) const {
  std::optional<Deadline> earliest;
  if (!timers_.contains(pid)) return earliest;
  for (const auto& [scope, timer] : timers_.at(pid)) {
    if (!earliest || timer.deadline.due < earliest->due) earliest = timer.deadline;
  }
  return earliest;
}

void FileTimers::SignalIfLate(pid_t pid, TimePoint now) const {
  if (!timers_.contains(pid)) return;
  for (const auto& [scope, timer] : timers_.at(pid)) {
    if (timer.deadline.due <= now) return void(kill(pid, timer.signal));
  }
}

}  // namespace muster::launch
