// The worker's end of its socket. It must use nothing of the launcher or the store, so that a
// worker links neither.
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/fd.h"
#include "base/status.h"
#include "base/task.h"
#include "base/text.h"
#include "launch/worker_lines.h"
#include "muster/worker.h"
#include "rendezvous/format/limits.h"
#include "rendezvous/format/names.h"

namespace muster {
namespace {

using launch::Fields;
using Clock = std::chrono::steady_clock;

// The launcher keeps a call's time. These are for one that does not answer.
constexpr Duration kAfterTimeout{3'000}, kAfterStop{500}, kReportLimit{10'000};
constexpr Duration kStopPoll{20};
constexpr Duration kLongestTimeout = std::chrono::days(3'650);
constexpr std::size_t kMaxReplyBytes = 64 << 20;

std::string DurationField(Duration duration) {
  return absl::StrCat(std::clamp(duration, Duration(), kLongestTimeout).count(), "ms");
}

// One connection to the launcher.
class LauncherLink {
 public:
  absl::Status Send(const std::string& path, const std::string& line, core::TimePoint until,
                    const std::stop_token& stop = {}) {
    absl::Status status = fd_ ? absl::OkStatus() : Connect(path);
    const std::string whole = line + '\n';
    for (std::string_view rest = whole; status.ok() && !rest.empty();) {
      const ssize_t sent = send(fd_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
      if (sent >= 0) {
        rest.remove_prefix(sent);
      } else {
        status = errno == EAGAIN ? Await(POLLOUT, until, stop) : Gone(core::ErrorText(errno));
      }
    }
    if (!status.ok()) fd_ = core::Fd();
    return status;
  }

  // The answer to the call that was sent. After a stop it cancels that call, and waits a little
  // more, since the call may have succeeded.
  absl::StatusOr<std::string> Answer(core::TimePoint until, const std::stop_token& stop) {
    absl::StatusOr<std::string> line = ReadLine(until, stop);
    if (!absl::IsCancelled(line.status())) return line;
    until = Clock::now() + kAfterStop;
    if (Send("", "cancel", until).ok()) line = ReadLine(until, {});
    return line.ok() ? line : core::StoppedError();
  }

  bool open() const { return static_cast<bool>(fd_); }

 private:
  static absl::Status Gone(const std::string& why) {
    return absl::UnavailableError("the launcher is gone: " + why);
  }

  absl::Status Connect(const std::string& path) {
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    if (path.size() >= sizeof address.sun_path) {
      return absl::InvalidArgumentError("MUSTER_SOCKET is too long for a socket: " +
                                        core::Quote(path));
    }
    path.copy(address.sun_path, path.size());
    fd_ = core::Fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (fd_ && connect(fd_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) {
      return absl::OkStatus();
    }
    const std::string why = core::ErrorText(errno);
    return absl::UnavailableError("cannot reach the launcher at " + core::Quote(path) + ": " + why);
  }

  absl::Status Await(short events, core::TimePoint until, const std::stop_token& stop) const {
    while (!stop.stop_requested()) {
      const Duration left = std::chrono::ceil<Duration>(until - Clock::now());
      const Duration longest = stop.stop_possible() ? kStopPoll : std::chrono::hours(1);
      const auto wait = static_cast<int>(std::clamp(left, Duration(), longest).count());
      pollfd one{fd_.get(), events, 0};
      if (poll(&one, 1, wait) > 0) return absl::OkStatus();
      if (left <= Duration()) {
        return core::MarkUnreachable(absl::DeadlineExceededError("the launcher does not answer"));
      }
    }
    return core::StoppedError();
  }

  absl::StatusOr<std::string> ReadLine(core::TimePoint until, const std::stop_token& stop) {
    while (!in_.ends_with('\n')) {
      if (absl::Status ready = Await(POLLIN, until, stop); !ready.ok()) return ready;
      char buffer[16 << 10];
      const ssize_t size = recv(fd_.get(), buffer, sizeof buffer, 0);
      if (size < 0 && errno == EAGAIN) continue;
      if (size <= 0 || in_.size() > kMaxReplyBytes) {
        fd_ = core::Fd();
        return size <= 0 ? Gone("it has closed the socket")
                         : absl::InternalError("the launcher's answer is over 64 MiB");
      }
      in_.append(buffer, size);
    }
    in_.pop_back();
    return std::exchange(in_, {});
  }

  core::Fd fd_;
  std::string in_;
};

// For a call that is no wait.
CallOptions AsRequest(CallOptions options) {
  options.timeout = options.timeout.value_or(RetryPolicy().total_timeout);
  return options;
}

core::TimePoint GiveUpTime(const CallOptions& options) {
  return core::Later(core::Later(Clock::now(), options.timeout.value_or(kForever)), kAfterTimeout);
}

absl::Status WrongCount(std::size_t count) {
  return absl::InternalError(absl::StrCat("the launcher's answer has ", count, " fields"));
}

}  // namespace

// Each call has a connection of its own, so no answer can reach the wrong call.
class Worker::Impl {
 public:
  explicit Impl(std::string path) : path_(std::move(path)) {}

  // `link` is left open if the call was sent and has had no answer.
  absl::StatusOr<Fields> Call(Fields call, const CallOptions& options, LauncherLink& link) const {
    if (options.stop.stop_requested()) return core::StoppedError();
    const core::TimePoint until = GiveUpTime(options);
    call.push_back(options.timeout ? DurationField(*options.timeout) : "-");
    const absl::Status sent = link.Send(path_, launch::JoinFields(call), until, options.stop);
    if (!sent.ok()) return sent;
    const absl::StatusOr<std::string> line = link.Answer(until, options.stop);
    if (!line.ok()) {
      return call[0] == "set" ? core::MarkOutcomeUnknown(line.status()) : line.status();
    }
    link = {};
    return launch::DecodeReply(*line);
  }

  absl::StatusOr<Fields> CallOnKey(const char* verb, std::string_view key,
                                   std::optional<std::string_view> value,
                                   const CallOptions& options) const {
    if (absl::Status fits = launch::CheckSizes(key, value.value_or("")); !fits.ok()) return fits;
    Fields call = {verb, std::string(key)};
    if (value) call.emplace_back(*value);
    LauncherLink link;
    return Call(std::move(call), options, link);
  }

  // The launcher takes a result that it has sent for delivered. So a call that was given up without
  // an answer keeps its connection, and the next one of that name reads there first.
  absl::StatusOr<Fields> Gather(const char* verb, std::string_view name,
                                std::optional<std::string_view> value, CallOptions options) {
    if (absl::Status fits = launch::CheckSizes(name, value.value_or("")); !fits.ok()) return fits;
    LauncherLink link = TakeUnanswered(name);
    if (link.open()) {
      const core::TimePoint start = Clock::now();
      const absl::StatusOr<std::string> line = link.Answer(GiveUpTime(options), options.stop);
      if (!line.ok()) return Keep(name, std::move(link), line.status());
      absl::StatusOr<Fields> late = launch::DecodeReply(*line);
      if (late.ok() || absl::IsResourceExhausted(late.status())) return late;
      if (options.timeout > Duration()) *options.timeout -= core::Elapsed(start, Clock::now());
      link = {};
    }
    Fields call = {verb, std::string(name)};
    if (value) call.emplace_back(*value);
    absl::StatusOr<Fields> reply = Call(std::move(call), options, link);
    return reply.ok() ? reply : Keep(name, std::move(link), reply.status());
  }

  // Reports share one connection, which keeps them in order.
  absl::Status Report(const std::string& line) {
    const core::TimePoint until = Clock::now() + kReportLimit;
    const std::lock_guard lock(reports_mutex_);
    return reports_.Send(path_, line, until);
  }

  std::string job, node;
  std::int64_t generation = 0;
  int rank = 0, world_size = 0, local_rank = 0;

 private:
  LauncherLink TakeUnanswered(std::string_view name) {
    const std::lock_guard lock(unanswered_mutex_);
    auto found = unanswered_.extract(std::string(name));
    return found ? std::move(found.mapped()) : LauncherLink();
  }

  absl::Status Keep(std::string_view name, LauncherLink link, const absl::Status& error) {
    const std::lock_guard lock(unanswered_mutex_);
    if (link.open()) unanswered_[std::string(name)] = std::move(link);
    return error;
  }

  const std::string path_;
  std::mutex reports_mutex_, unanswered_mutex_;
  LauncherLink reports_;
  std::map<std::string, LauncherLink> unanswered_;
};

absl::StatusOr<Worker> Worker::Attach(const CallOptions& options) {
  const char* path = std::getenv("MUSTER_SOCKET");
  if (path == nullptr || *path == '\0') {
    return absl::NotFoundError("MUSTER_SOCKET is not set; start this program with `muster run`");
  }
  auto impl = std::make_shared<Impl>(path);
  LauncherLink link;
  const absl::StatusOr<Fields> reply = impl->Call({"info"}, AsRequest(options), link);
  if (!reply.ok()) return reply.status();
  const Fields& info = *reply;
  if (info.size() < 6) return WrongCount(info.size());
  impl->job = info[0];
  impl->node = info[1];
  if (!absl::SimpleAtoi(info[2], &impl->generation) || !absl::SimpleAtoi(info[3], &impl->rank) ||
      !absl::SimpleAtoi(info[4], &impl->world_size) ||
      !absl::SimpleAtoi(info[5], &impl->local_rank)) {
    return absl::InternalError("the launcher's answer lacks a number: " +
                               core::Quote(launch::JoinFields(info)));
  }
  return Worker(std::move(impl));
}

Worker::Worker(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

const std::string& Worker::job() const { return impl_->job; }
const std::string& Worker::node() const { return impl_->node; }
std::int64_t Worker::generation() const { return impl_->generation; }
int Worker::rank() const { return impl_->rank; }
int Worker::world_size() const { return impl_->world_size; }
int Worker::local_rank() const { return impl_->local_rank; }

absl::Status Worker::Set(std::string_view key, std::string_view value,
                         const CallOptions& options) const {
  return impl_->CallOnKey("set", key, value, AsRequest(options)).status();
}

absl::StatusOr<std::optional<std::string>> Worker::Get(std::string_view key,
                                                       const CallOptions& options) const {
  absl::StatusOr<Fields> reply = impl_->CallOnKey("get", key, std::nullopt, AsRequest(options));
  if (!reply.ok()) return reply.status();
  if (reply->empty()) return std::nullopt;
  return std::move(reply->front());
}

absl::StatusOr<std::string> Worker::WaitFor(std::string_view key,
                                            const CallOptions& options) const {
  absl::StatusOr<Fields> reply = impl_->CallOnKey("wait", key, std::nullopt, options);
  if (!reply.ok()) return reply.status();
  if (reply->empty()) return WrongCount(0);
  return std::move(reply->front());
}

absl::Status Worker::Barrier(std::string_view name, const CallOptions& options) const {
  return impl_->Gather("barrier", name, std::nullopt, options).status();
}

absl::StatusOr<std::vector<std::string>> Worker::AllGather(std::string_view name,
                                                           std::string_view value,
                                                           const CallOptions& options) const {
  absl::StatusOr<Fields> reply = impl_->Gather("gather", name, value, options);
  if (reply.ok() && std::ssize(*reply) != world_size()) return WrongCount(reply->size());
  return reply;
}

absl::Status Worker::ReportProgress(std::optional<Duration> within) const {
  if (within && *within <= Duration()) {
    return absl::InvalidArgumentError("the time for the next step must be above zero");
  }
  return impl_->Report(within ? "progress " + DurationField(*within) : "progress");
}

absl::Status Worker::ReportWaiting(std::string_view what) const {
  std::string text(rendezvous::Head(what, rendezvous::kMaxNameBytes));
  std::replace(text.begin(), text.end(), '\n', ' ');
  return impl_->Report("waiting " + text);
}

}  // namespace muster
