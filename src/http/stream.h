// A connected socket with buffers. It lives on a loop.
#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <list>
#include <memory>
#include <string>

#include "base/fd.h"
#include "http/reactor.h"

namespace muster::http {

class Stream {
 public:
  using Chunk = std::shared_ptr<const std::string>;  // Many streams may send one copy.

  // `changed` runs when input came or ended, or when waiting output moved. It may destroy this.
  Stream(Reactor& reactor, core::Fd socket, std::function<void()> changed, std::string input = "");
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  const std::string& input() const { return input_; }
  // Removes that much from the front of the input.
  std::string Take(std::size_t bytes);
  // Reads no more while the input has that many bytes, so the sender waits.
  void LimitInput(std::size_t bytes);
  // No more input will come, and why.
  bool ended() const { return ended_; }
  std::string why_ended() const;

  void Queue(Chunk bytes);
  void Queue(std::string bytes) { Queue(std::make_shared<const std::string>(std::move(bytes))); }
  // Sends what it can of the queue at once, and the rest later. After a failure, output is dropped
  // and the input ends.
  void Send();
  void Write(std::string bytes);
  std::size_t queued_chunks() const { return output_.size(); }
  bool flushed() const { return output_.empty(); }
  void EndOutput() const;

  // The bytes received and sent so far.
  std::size_t moved() const { return moved_; }
  // For another stream to go on with. This one does nothing more.
  core::Fd Release();

 private:
  void ListenIfRoom();
  void Receive();
  void Tell() const;

  Reactor& reactor_;
  core::Fd socket_;
  std::function<void()> changed_;
  std::string input_;
  std::size_t input_limit_ = std::numeric_limits<std::size_t>::max();
  std::list<Chunk> output_;
  std::size_t sent_ = 0;  // Of the first chunk.
  std::size_t moved_ = 0;
  bool ended_ = false;
  int error_ = 0;
  core::Pending reading_;
  core::Pending writing_;
};

}  // namespace muster::http
