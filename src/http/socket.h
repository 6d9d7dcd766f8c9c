#pragma once

#include <unistd.h>

#include <string>
#include <system_error>
#include <utility>

namespace muster::http {

// Owns a descriptor, or none.
class Socket {
 public:
  Socket() = default;
  explicit Socket(int fd) : fd_(fd) {}
  Socket(Socket&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Socket& operator=(Socket&& other) noexcept {
    const Socket old(std::exchange(fd_, std::exchange(other.fd_, -1)));
    return *this;
  }
  ~Socket() {
    if (fd_ >= 0) close(fd_);
  }

  int fd() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

inline std::string ErrorText(int error) { return std::generic_category().message(error); }

}  // namespace muster::http
