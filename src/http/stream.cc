#include "http/stream.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>
#include <utility>

#include "base/status.h"

namespace muster::http {

Stream::Stream(Reactor& reactor, core::Fd socket, std::function<void()> changed)
    : reactor_(reactor), socket_(std::move(socket)), changed_(std::move(changed)) {
  constexpr int kOn = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &kOn, sizeof kOn);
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
  return front;
}

std::string Stream::why_ended() const {
  return error_ == 0 ? "the connection was closed" : core::ErrorText(error_);
}

void Stream::Receive() {
  char buffer[64 << 10];
  const ssize_t bytes = recv(socket_.get(), buffer, sizeof buffer, 0);
  if (bytes < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (bytes > 0) {
    input_.append(buffer, static_cast<std::size_t>(bytes));
  } else {
    if (bytes < 0) error_ = errno;
    reading_.Cancel();
  }
  Tell();
}

void Stream::Write(std::string bytes) {
  if (!output_.empty()) {
    output_ += bytes;
    return;
  }
  output_ = std::move(bytes);
  Flush();
  if (output_.empty()) return;
  writing_ = reactor_.While(socket_.get(), Reactor::Readiness::kWritable, [this] {
    Flush();
    Tell();
  });
}

void Stream::Flush() {
  while (sent_ < output_.size()) {
    const ssize_t bytes =
        send(socket_.get(), output_.data() + sent_, output_.size() - sent_, MSG_NOSIGNAL);
    if (bytes < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (bytes < 0) {
      // A refusal may still be unread, so the input is left to come to its own end.
      error_ = errno;
      shutdown(socket_.get(), SHUT_RDWR);
      break;
    }
    sent_ += static_cast<std::size_t>(bytes);
  }
  std::string().swap(output_);
  sent_ = 0;
  writing_.Cancel();
}

void Stream::EndOutput() const { shutdown(socket_.get(), SHUT_WR); }

void Stream::Tell() const {
  const std::function<void()> changed = changed_;
  changed();
}

}  // namespace muster::http
