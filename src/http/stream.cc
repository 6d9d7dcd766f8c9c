#include "http/stream.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "base/status.h"

namespace muster::http {

Stream::Stream(Reactor& reactor, core::Fd socket, std::function<void()> changed, std::string input)
    : reactor_(reactor),
      socket_(std::move(socket)),
      changed_(std::move(changed)),
      input_(std::move(input)) {
  constexpr int kOn = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &kOn, sizeof kOn);
  ListenIfRoom();
}

void Stream::LimitInput(std::size_t bytes) {
  input_limit_ = bytes;
  ListenIfRoom();
}

void Stream::ListenIfRoom() {
  if (ended_ || input_.size() >= input_limit_) return reading_.Cancel();
  if (reading_) return;
  reading_ = reactor_.While(socket_.get(), Reactor::Readiness::kReadable, [this] { Receive(); });
}

// The buffer goes with what is taken, so an idle stream holds no memory.
std::string Stream::Take(std::size_t bytes) {
  std::string front;
  front.swap(input_);
  if (bytes < front.size()) {
    input_ = front.substr(bytes);
    front.resize(bytes);
  }
  ListenIfRoom();
  return front;
}

std::string Stream::why_ended() const {
  return error_ == 0 ? "the connection was closed" : core::ErrorText(error_);
}

void Stream::Receive() {
  char buffer[64 << 10];
  const ssize_t bytes =
      recv(socket_.get(), buffer, std::min(sizeof buffer, input_limit_ - input_.size()), 0);
  if (bytes < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (bytes > 0) {
    input_.append(buffer, static_cast<std::size_t>(bytes));
    moved_ += static_cast<std::size_t>(bytes);
  } else {
    if (bytes < 0) error_ = errno;
    ended_ = true;
  }
  ListenIfRoom();
  Tell();
}

void Stream::Queue(Chunk bytes) {
  if (!bytes->empty()) output_.push_back(std::move(bytes));
}

void Stream::Write(std::string bytes) {
  Queue(std::move(bytes));
  Send();
}

void Stream::Send() {
  while (!output_.empty()) {
    std::array<iovec, 32> parts{};
    msghdr message{};
    message.msg_iov = parts.data();
    for (const Chunk& chunk : output_) {
      const std::size_t from = message.msg_iovlen == 0 ? sent_ : 0;
      parts[message.msg_iovlen++] = {const_cast<char*>(chunk->data()) + from, chunk->size() - from};
      if (message.msg_iovlen == parts.size()) break;
    }
    const ssize_t bytes = sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
    if (bytes < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (bytes < 0) {
      // A refusal may still be unread, so the input is left to come to its own end.
      error_ = errno;
      shutdown(socket_.get(), SHUT_RDWR);
      output_.clear();
      sent_ = 0;
      break;
    }
    moved_ += static_cast<std::size_t>(bytes);
    sent_ += static_cast<std::size_t>(bytes);
    for (; !output_.empty() && sent_ >= output_.front()->size(); output_.pop_front()) {
      sent_ -= output_.front()->size();
    }
  }
  if (output_.empty()) return writing_.Cancel();
  if (writing_) return;
  writing_ = reactor_.While(socket_.get(), Reactor::Readiness::kWritable, [this] {
    Send();
    Tell();
  });
}

core::Fd Stream::Release() {
  ended_ = true;
  reading_.Cancel();
  writing_.Cancel();
  return std::move(socket_);
}

void Stream::EndOutput() const { shutdown(socket_.get(), SHUT_WR); }

void Stream::Tell() const {
  const std::function<void()> changed = changed_;
  changed();
}

}  // namespace muster::http
