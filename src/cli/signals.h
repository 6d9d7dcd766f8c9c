#pragma once

#include <stop_token>
#include <thread>

#include "muster/call.h"

namespace muster::cli {

// While this lives, SIGINT, SIGTERM and SIGHUP request a stop and interrupt the main thread's reads
// and writes. Another of them, a second or more later, ends the process at once. SIGPIPE is
// ignored. There may be only one. If its thread cannot be started, it says so and ends the process.
class StopOnSignal {
 public:
  StopOnSignal();
  ~StopOnSignal();

  std::stop_token token() const;

 private:
  std::thread thread_;
};

// The signal that requested the stop, or 0.
int StopSignal();

// Returns once a stop is requested, or after `limit`.
void WaitForSignal(Duration limit);

// Whether the parent left a signal ignored, as nohup does.
bool IsIgnored(int signal);

}  // namespace muster::cli
