// Writes on a thread of its own, so that a console or a disk that hangs holds up no heartbeat.
#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "base/fd.h"

namespace muster::launch {

struct Destination {
  core::Fd fd{};
  std::string name{};
  // Others write here too, so it gets whole lines, in pieces that a pipe keeps together.
  bool shared = false;
  bool failure_told = false;
};

// Write never waits and drops nothing, so callers stop reading their sources while it is full().
// Thread-safe.
class AsyncWriter {
 public:
  // `wake` is called when it is no longer full, and when a write fails.
  static absl::StatusOr<std::unique_ptr<AsyncWriter>> Start(std::function<void()> wake);
  ~AsyncWriter();  // Drops what is queued.

  void Write(std::shared_ptr<Destination> destination, std::string text);
  bool full() const;
  // Waits until all is written. After `hurry` it gives up, with false, once nothing has moved for a
  // second.
  bool Flush(const std::stop_token& hurry);

  absl::Status first_failure() const;
  bool reader_gone() const;  // A write has failed with EPIPE.

 private:
  struct Queue;
  AsyncWriter() = default;

  std::shared_ptr<Queue> queue_;
  std::thread thread_;
};

}  // namespace muster::launch
