#include "base/fd.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>

namespace muster::core {

Fd::~Fd() {
  if (fd_ >= 0) close(fd_);
}

int WriteAll(int fd, std::string_view bytes, const std::function<bool()>& give_up) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    const int error = written < 0 ? errno : 0;
    if (error != 0 && error != EINTR && error != EAGAIN) return error;
    if (written > 0) bytes.remove_prefix(written);
    if (!bytes.empty() && give_up && give_up()) return EINTR;
    if (error == EAGAIN) {
      pollfd writable{.fd = fd, .events = POLLOUT, .revents = 0};
      poll(&writable, 1, -1);
      if (give_up && give_up()) return EINTR;
    }
  }
  return 0;
}

}  // namespace muster::core
