// Prometheus's text format. docs/dashboard.md lists the metrics.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "muster/job.h"

namespace muster::dashboard {

// All are gauges: even the times go down when a hang is found to have begun earlier.
class Metrics {
 public:
  // `age` is that of the jobs' figures, or none if the store could not be read.
  void AddStore(std::optional<Duration> age);
  void AddJob(const JobStatus& status);
  void AddUnreadableJob(std::string_view job);

  std::string Text() const;

 private:
  void AddState(const std::string& job, std::string_view state);
  void AddNodes(const std::string& job, const JobStatus& status);
  void AddTime(const std::string& job, const TimeAccount& time);
  void Add(const char* name, const char* help, const std::string& labels, double value);

  std::map<std::string, std::string> families_;  // The format wants a name's lines together.
};

}  // namespace muster::dashboard
