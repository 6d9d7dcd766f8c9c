// Carries one worker's stdout or stderr to the console and to its log file.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "io/files.h"
#include "io/poll_set.h"
#include "launch/output/async_writer.h"

namespace muster::launch {

struct Route {
  AsyncWriter* writer = nullptr;
  std::shared_ptr<Destination> destination{};  // Null: nowhere.
};

class WorkerStream {
 public:
  // The file gets the bytes as they are. So does the console without a `prefix`; with one, it gets
  // whole lines after that, or if `interactive` also the start of one, which may be a prompt.
  WorkerStream(core::Fd pipe, Route console, std::optional<std::string> prefix, Route file,
               bool interactive);
  WorkerStream(const WorkerStream&) = delete;
  WorkerStream& operator=(const WorkerStream&) = delete;
  ~WorkerStream();  // Passes on what is left.

  // The pipe is left unread while a destination is behind, which slows the worker.
  bool held_up() const;
  void AddTo(core::PollSet& set);
  // The end of all that the worker has written so far, however far behind the console is.
  std::string Tail();

 private:
  bool ReadAvailable();
  std::string TakeLines(std::string_view bytes);
  void EndLine(char ending, std::string& lines);

  core::Fd pipe_;
  Route console_, file_;
  std::optional<std::string> prefix_;
  bool on_terminal_, interactive_;
  bool prefixed_ = false;  // The console has the start of the present line.
  std::string line_;       // Not ended yet.
  bool after_return_ = false;
  std::string tail_;
};

}  // namespace muster::launch
