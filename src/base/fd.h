// File descriptors.
#pragma once

#include <functional>
#include <string_view>
#include <utility>

namespace muster::core {

// Owns a descriptor, or none.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// Returns 0 or an errno. It waits for a non-blocking descriptor too. `give_up` is asked whenever a
// write falls short, as after a signal, and makes the result EINTR.
int WriteAll(int fd, std::string_view bytes, const std::function<bool()>& give_up = nullptr);

}  // namespace muster::core
