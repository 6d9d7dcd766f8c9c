// Lets every worker, in every generation, read this process's stdin from its start.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <list>
#include <string>

#include "absl/status/statusor.h"
#include "io/files.h"
#include "io/poll_set.h"

namespace muster::launch {

// Whether the worker is to have the terminal, as for a debugger. Several would fight for its lines.
bool GetsTerminal(int workers);

// A file is opened anew for each worker. A pipe or a socket is copied to each, and no more is taken
// from it than some worker has read, since the rest may be meant for the next command of a script.
class SharedStdin {
 public:
  // Of a pipe or a socket, for workers that come later or read more slowly.
  static constexpr std::int64_t kKeptBytes = 64 << 20;

  SharedStdin();

  // What a new worker of `group` is to read. None: it inherits stdin.
  absl::StatusOr<core::Fd> Open(const void* group, int local_rank);
  void AddTo(core::PollSet& set);
  // Not OK once a worker needs input that is no longer kept, or that could not be read. Its pipe
  // then stays open, so that it cannot take what it got for all there is.
  const absl::Status& status() const { return status_; }
  int failed_reader() const { return failed_reader_; }  // Its local rank.
  // For when the group's workers are gone.
  void Close(const void* group);

 private:
  struct Reader {
    core::Pipe pipe{};  // With its read end, so that writing raises no SIGPIPE.
    const void* group = nullptr;
    int local_rank = 0;
    std::int64_t sent = 0;
    bool starved = false;  // It has read all that is known.
  };

  absl::StatusOr<core::Fd> Reopen() const;
  void Feed(Reader& reader);
  void Peek();
  void TakeUpTo(std::int64_t offset);

  mode_t type_ = 0;
  off_t start_ = 0;
  core::Pipe peephole_;
  std::list<Reader> readers_;
  std::string kept_;        // A ring: byte N is at N % kKeptBytes.
  std::int64_t known_ = 0;  // The bytes seen so far.
  std::int64_t taken_ = 0;  // Those of them that are no longer in stdin.
  bool ended_ = false;
  absl::Status status_;
  int failed_reader_ = 0;
};

}  // namespace muster::launch
