// Where a node's output goes: the console, the log folder and a scratch folder.
#pragma once

#include <memory>
#include <stop_token>
#include <string>

#include "launch/output_pump.h"
#include "muster/launcher.h"

namespace muster::launch {

class NodeOutput {
 public:
  // The job's folder within the log folder. No id can lead out of it, or to another job's.
  static std::string JobFolder(const LaunchOptions& options);

  explicit NodeOutput(const LaunchOptions& options);
  ~NodeOutput();

  // `stamp` tells apart runs whose generations both count from 1.
  void BeginGeneration(std::int64_t generation, const std::string& stamp);
  // For files that workers read or write: the generation's log folder, or else one that is removed
  // in the end. Empty if neither can be made.
  const std::string& folder() const { return folder_; }

  // A log file that cannot be made is a warning, not an error.
  absl::StatusOr<std::unique_ptr<OutputPump>> Open(LogStream stream, int rank, int local_rank);
  void WriteFailure(const std::string& node, const std::string& report);
  void Flush(const std::stop_token& hurry);

 private:
  std::shared_ptr<Destination> NewLogFile(const std::string& stem) const;

  const LaunchOptions& options_;
  Outlet first_console_, second_console_, files_;
  Route stdout_, stderr_;
  std::string log_folder_, scratch_, folder_;
};

}  // namespace muster::launch
