// Writes on a thread of its own, so that a console or a disk that hangs holds up nothing else.
#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <thread>

#include "launch/files.h"
#include "muster/call.h"

namespace muster::launch {

struct Destination {
  Fd fd{};
  std::string name{};
  // Others write here too, so it gets whole lines, in pieces that a pipe keeps together.
  bool shared = false;
  bool failure_told = false;
};

// A destination that is slow loses nothing: its writers wait. One that fails, or takes nothing for
// ten seconds, loses output until it works again, and the log says so. Thread-safe.
class Outlet {
 public:
  Outlet();
  Outlet(const Outlet&) = delete;
  Outlet& operator=(const Outlet&) = delete;
  ~Outlet();  // Drops what is queued.

  // After `hurry` it does not wait for room.
  void Write(std::shared_ptr<Destination> destination, std::string text,
             const std::stop_token& hurry);
  // Waits while the queue moves; after `hurry`, for a second at most.
  void Flush(const std::stop_token& hurry);

 private:
  struct Queue;

  std::shared_ptr<Queue> queue_;
  std::thread thread_;
};

}  // namespace muster::launch
