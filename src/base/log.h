#pragma once

#include <optional>
#include <string>

#include "base/task.h"
#include "muster/log.h"

namespace muster::core {

// From any thread, the loop included: it never blocks. Pass users' text through Quote.
void Log(LogLevel level, std::string message);

// Logs the first of a run of like lines, then one every few seconds with a count of the rest.
class LogThrottle {
 public:
  void Log(TimePoint now, LogLevel level, std::string message);

 private:
  std::optional<TimePoint> last_;
  Duration gap_{};
  int skipped_ = 0;
};

}  // namespace muster::core
