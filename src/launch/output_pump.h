// Carries one stream of one worker to the console and to its log file.
#pragma once

#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>

#include "launch/outlet.h"

namespace muster::launch {

struct Route {
  Outlet* outlet = nullptr;
  std::shared_ptr<Destination> destination{};  // Null: nowhere.
};

class OutputPump {
 public:
  // The console gets whole lines after `prefix`, and the file the bytes as they are.
  static absl::StatusOr<std::unique_ptr<OutputPump>> Start(Route console, std::string prefix,
                                                           Route file);
  // Passes on what is left. It does not wait for the end of the pipe, which a process that has left
  // the worker's group may hold open.
  ~OutputPump();

  int worker_fd() const { return pipe_.write.get(); }
  // The end of all that the worker has written so far, however far behind the console is.
  std::string Tail();

 private:
  OutputPump() = default;
  void ReadAvailable();  // Needs mutex_.
  void Pump();
  std::string TakeLines(std::string_view bytes);
  void EndLine(char ending, std::string& lines);

  Route console_, file_;
  std::string prefix_;
  bool on_terminal_ = false;
  Pipe pipe_, wake_;
  std::stop_source ending_;
  std::thread thread_;

  std::string line_;  // Not ended yet.
  bool after_return_ = false;

  std::mutex mutex_;
  std::string unsent_, tail_;
};

}  // namespace muster::launch
