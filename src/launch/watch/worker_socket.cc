#include "launch/watch/worker_socket.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>

#include "base/log.h"
#include "base/text.h"
#include "io/files.h"

namespace muster::launch {
namespace {

constexpr std::size_t kMaxConnections = 64;  // More wait until one closes.
constexpr std::size_t kMaxLineBytes = 256 << 10;

}  // namespace

absl::Status WorkerSocket::Listen(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  unlink(path.c_str());  // It may be that of a standby that has died.
  core::Fd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd || bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(fd.get(), SOMAXCONN) != 0) {
    return core::SystemError(errno, "cannot listen on " + core::Quote(path));
  }
  absl::StatusOr<core::Fd> kept = core::Duplicate(fd.get());
  if (!kept.ok()) return kept.status();
  listener_ = *std::move(kept);
  return absl::OkStatus();
}

void WorkerSocket::AddTo(core::PollSet& set) {
  for (const auto& [id, connection] : connections_) {
    set.Add(connection.fd.get(), connection.out.empty() ? POLLIN : POLLOUT,
            [this, id = id] { Serve(id); });
  }
  if (listener_ && connections_.size() < kMaxConnections) {
    set.Add(listener_.get(), POLLIN, [this] { Accept(); });
  }
}

void WorkerSocket::Accept() {
  core::Fd fd(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!fd && (errno == EMFILE || errno == ENFILE)) {
    const absl::Status why = core::SystemError(errno, "a worker's socket is closed");
    core::Log(LogLevel::kWarning, std::string(why.message()));
    listener_ = core::Fd();
  }
  ucred peer{};
  socklen_t size = sizeof peer;
  if (!fd || getsockopt(fd.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return;
  connections_[++accepted_] = {std::move(fd), peer.pid};
}

void WorkerSocket::Serve(std::int64_t id) {
  Connection& connection = connections_.at(id);
  const int fd = connection.fd.get();
  if (std::string& out = connection.out; !out.empty()) {
    const ssize_t sent = send(fd, out.data(), out.size(), MSG_NOSIGNAL);
    if (sent >= 0 || errno != EAGAIN) out.erase(0, static_cast<std::size_t>(sent));
    return;
  }
  char buffer[16 << 10];
  const ssize_t size = recv(fd, buffer, sizeof buffer, 0);
  if (size < 0 && errno == EAGAIN) return;
  std::string& in = connection.in;
  size > 0 ? in.append(buffer, size) : in.append("\n");
  std::size_t start = 0;
  for (std::size_t end = 0; (end = in.find('\n', start)) != std::string::npos; start = end + 1) {
    if (end > start) on_line_({id, connection.pid}, in.substr(start, end - start));
  }
  in.erase(0, start);
  if (in.size() > kMaxLineBytes) {
    core::Log(LogLevel::kWarning, "a worker sent a line of over 256 KiB, and is disconnected");
  }
  if (size <= 0 || in.size() > kMaxLineBytes) connections_.erase(id);
}

void WorkerSocket::Reply(std::int64_t connection, const std::string& line) {
  const auto found = connections_.find(connection);
  if (found != connections_.end()) found->second.out += line + '\n';
}

}  // namespace muster::launch
