// A connected socket with buffers. It lives on a loop.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "base/fd.h"
#include "http/reactor.h"

namespace muster::http {

class Stream {
 public:
  // `changed` runs when input came or ended, or when waiting output moved. It may destroy this.
  Stream(Reactor& reactor, core::Fd socket, std::function<void()> changed);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  const std::string& input() const { return input_; }
  // Removes that much from the front of the input.
  std::string Take(std::size_t bytes);
  // No more input will come, and why.
  bool ended() const { return !reading_; }
  std::string why_ended() const;

  // Sends what it can at once. After a failure, output is dropped and the input ends.
  void Write(std::string bytes);
  bool flushed() const { return output_.empty(); }
  void EndOutput() const;

 private:
  void Receive();
  void Flush();
  void Tell() const;

  Reactor& reactor_;
  core::Fd socket_;
  std::function<void()> changed_;
  std::string input_;
  std::string output_;
  std::size_t sent_ = 0;
  int error_ = 0;
  core::Pending reading_;
  core::Pending writing_;
};

}  // namespace muster::http
