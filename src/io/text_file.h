// Small files that users write: certificates, passwords and tokens.
#pragma once

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "muster/call.h"

namespace muster::core {

// The file's text, without a byte order mark. It may be a pipe, whose writer has `patience` to
// finish. The error is an InvalidArgument that can follow the file's name, such as "cannot be read:
// Is a directory", and shows nothing of the contents.
absl::StatusOr<std::string> ReadTextFile(const std::string& path, std::size_t max_bytes,
                                         Duration patience = Duration(30'000));

}  // namespace muster::core
