// Where a node's output goes: the console and the log folder.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "launch/output/worker_stream.h"
#include "launch/roster.h"
#include "muster/launcher.h"

namespace muster::launch {

class NodeOutput {
 public:
  // The job's folder within the log folder. No id can lead out of it, or to another job's.
  static std::string JobFolder(const LaunchOptions& options);

  // `options` must outlive it. `wake` is called when held_up() or reader_gone() may have changed.
  static absl::StatusOr<NodeOutput> Create(const LaunchOptions& options,
                                           const std::function<void()>& wake);

  // Returns the generation's log folder, or "" if it has none.
  std::string BeginGeneration(const Roster& roster);
  // A log file that cannot be made counts as lost output, and does not keep a worker from starting.
  std::unique_ptr<WorkerStream> Open(core::Fd pipe, LogStream stream, int rank, int local_rank);
  void WriteReport(const std::string& kind, const std::string& node, const std::string& report);
  void WriteEvent(const std::string& node, const LaunchEvent& event);

  void NoteLoss(const absl::Status& why) { lost_.Update(why); }
  // Nobody reads the console any more.
  bool reader_gone() const;
  // Waits as AsyncWriter::Flush does, and says why if any output was lost.
  absl::Status Finish(const std::stop_token& hurry);

 private:
  explicit NodeOutput(const LaunchOptions& options) : options_(&options) {}
  std::shared_ptr<Destination> NewLogFile(const std::string& stem, const char* ending = ".log");

  const LaunchOptions* options_;
  std::unique_ptr<AsyncWriter> files_, first_console_, second_console_;
  Route stdout_, stderr_;
  std::optional<std::shared_ptr<Destination>> events_;
  std::string log_folder_;
  absl::Status lost_;
};

}  // namespace muster::launch
