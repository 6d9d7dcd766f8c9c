#pragma once

#include <functional>
#include <mutex>
#include <stop_token>

#include "muster/launcher.h"

namespace muster::cli {

// A launcher's signals. TERM, INT, HUP and QUIT ask it to stop, a second of them kills its workers,
// and a third ends the process. USR1 and USR2 are passed on.
class LauncherSignals {
 public:
  // Call it from the main thread, which takes the signals while `body` runs on another. As a
  // container's first process, it also reaps the orphans.
  absl::Status During(const std::function<void()>& body);

  // The launcher that signals go to, or null.
  void Attach(Launcher* launcher);
  std::stop_token stop() const { return stop_.get_token(); }
  int first_signal() const { return first_signal_; }  // Once stop() is requested.

 private:
  void Handle(int signal);

  std::stop_source stop_;
  int first_signal_ = 0;
  int requests_ = 0;
  std::chrono::steady_clock::time_point last_request_;
  std::mutex mutex_;
  Launcher* launcher_ = nullptr;
};

}  // namespace muster::cli
