#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "support/descriptor.h"

namespace muster::test {

// One socket of a relayed connection, and what waits to be written to it.
class RelaySide {
 public:
  using Clock = std::chrono::steady_clock;

  explicit RelaySide(Descriptor socket);

  int fd() const { return socket_.get(); }
  bool open() const { return static_cast<bool>(socket_); }
  // So much is queued that the sender should be made to wait.
  bool full() const;
  std::optional<Clock::time_point> next_due() const;

  void Close();
  void Reset();
  // Returns what has arrived. Closes at the end of input.
  std::string Receive();
  void Enqueue(std::string bytes, std::chrono::milliseconds delay);
  // Sends what is due, and returns the number of bytes.
  std::int64_t Flush();

 private:
  struct Chunk {
    Clock::time_point due;
    std::string bytes;
  };

  Descriptor socket_;
  std::deque<Chunk> queue_;
  std::size_t queued_bytes_ = 0;
};

}  // namespace muster::test
