// Descriptors and files, with errors that name the path.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/fd.h"

namespace muster::core {

struct Pipe {
  Fd read{}, write{};
};

// "<what>: <the system's text for `error`>", as FailedPrecondition or ResourceExhausted.
absl::Status SystemError(int error, const std::string& what);

// Everything below is close-on-exec, and never takes the place of a closed standard stream.
absl::StatusOr<Fd> Duplicate(int fd);
absl::StatusOr<Pipe> MakePipe();
absl::StatusOr<Pipe> MakeMessagePipe();  // It keeps messages apart, and works both ways.
// `flags` as for open(2). With O_CREAT the folders are made too. A FIFO does not make it wait.
absl::StatusOr<Fd> OpenFile(const std::string& path, int flags);

absl::Status MakeFolders(const std::string& path);

// The first `max_bytes` of a regular file, as they are. Nothing if it cannot be read.
std::string ReadStart(const std::string& path, std::size_t max_bytes);

// AlreadyExists rather than overwrite a file.
absl::Status WriteNewFile(const std::string& path, std::string_view bytes);

// The last lines of `text` that fit in `max_bytes`, or the end of one that does not.
std::string_view LastLines(std::string_view text, std::size_t max_bytes);

}  // namespace muster::core
