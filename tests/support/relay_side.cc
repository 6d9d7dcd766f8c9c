#include "support/relay_side.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>

namespace muster::test {

constexpr std::size_t kMaxQueuedBytes = 16 << 20;

RelaySide::RelaySide(Descriptor socket) : socket_(std::move(socket)) {
  const int on = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

bool RelaySide::full() const { return queued_bytes_ > kMaxQueuedBytes; }

std::optional<RelaySide::Clock::time_point> RelaySide::next_due() const {
  return queue_.empty() ? std::nullopt : std::optional(queue_.front().due);
}

void RelaySide::Close() {
  socket_ = Descriptor();
  queue_.clear();
  queued_bytes_ = 0;
}

void RelaySide::Reset() {
  const linger abort{.l_onoff = 1, .l_linger = 0};
  if (open()) setsockopt(fd(), SOL_SOCKET, SO_LINGER, &abort, sizeof abort);
  Close();
}

std::string RelaySide::Receive() {
  std::array<char, 1 << 17> buffer;
  const ssize_t size = recv(fd(), buffer.data(), buffer.size(), 0);
  if (size > 0) return {buffer.data(), static_cast<std::size_t>(size)};
  if (size == 0 || errno != EAGAIN) Close();
  return {};
}

void RelaySide::Enqueue(std::string bytes, std::chrono::milliseconds delay) {
  if (!open() || bytes.empty()) return;
  queued_bytes_ += bytes.size();
  queue_.push_back({Clock::now() + delay, std::move(bytes)});
}

std::int64_t RelaySide::Flush() {
  std::int64_t total = 0;
  while (!queue_.empty() && queue_.front().due <= Clock::now()) {
    std::string& bytes = queue_.front().bytes;
    const ssize_t sent = send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0) {
      if (errno != EAGAIN) Close();
      break;
    }
    total += sent;
    queued_bytes_ -= sent;
    if (bytes.erase(0, sent).empty()) queue_.pop_front();
  }
  return total;
}

}  // namespace muster::test
