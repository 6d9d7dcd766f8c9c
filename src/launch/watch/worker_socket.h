// The Unix socket on which one worker's processes talk to their launcher, a line at a time.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "io/poll_set.h"

namespace muster::launch {

class WorkerSocket {
 public:
  struct Sender {
    std::int64_t connection = 0;
    pid_t pid = 0;
  };
  using OnLine = std::function<void(Sender, const std::string&)>;

  explicit WorkerSocket(OnLine on_line) : on_line_(std::move(on_line)) {}

  // `path` is in a folder that only this user can enter.
  absl::Status Listen(const std::string& path);
  void AddTo(core::PollSet& set);
  // Nothing happens if the connection has closed.
  void Reply(std::int64_t connection, const std::string& line);

 private:
  struct Connection {
    core::Fd fd{};
    pid_t pid = 0;
    std::string in{}, out{};
  };

  void Accept();
  void Serve(std::int64_t id);

  const OnLine on_line_;
  core::Fd listener_;
  std::map<std::int64_t, Connection> connections_;
  std::int64_t accepted_ = 0;
};

}  // namespace muster::launch
