// The standard streams. Results go to stdout, and all else to stderr.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::cli {

// Writes all of `text` to stdout, unbuffered. Returns the exit code for a command that has nothing
// more to do, or an error to pass on.
absl::StatusOr<int> Print(std::string_view text);

// The error that Print would give if stdout is a pipe that nobody reads any more.
absl::Status CheckStdout();

// Writes "muster: <message>" to stderr, after the log lines so far. It cannot steer a terminal.
void Tell(std::string_view message);

// All of stdin. Past `limit` bytes it stops reading and fails.
absl::StatusOr<std::string> ReadStdin(std::size_t limit);

// Escapes all but printable ASCII, so that foreign text cannot break a line or steer a terminal.
std::string Printable(std::string_view text);

// The same, but it leaves quotes and backslashes be: for messages, which are partly escaped
// already.
std::string Readable(std::string_view text);

// Aligned columns. Pass foreign text through Printable first.
using Row = std::vector<std::string>;
std::string FormatTable(const std::vector<Row>& rows);

}  // namespace muster::cli
