#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "muster/master.h"

namespace muster::cli {

// Shows on stderr whom a node is waiting for: as one live line on a terminal, and otherwise as
// lines that come ever more rarely. A short wait shows nothing. Destruction clears the live line.
class ProgressDisplay {
 public:
  ProgressDisplay();
  ~ProgressDisplay();

  // From any thread.
  void Update(const Progress& progress);

 private:
  void ShowLive();
  void ShowInLog();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string line_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace muster::cli
