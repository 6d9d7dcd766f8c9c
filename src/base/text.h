// Text for and from people.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "muster/call.h"

namespace muster::core {

// Some builds of Abseil have a string_view of their own.
inline absl::string_view ToAbsl(std::string_view text) { return {text.data(), text.size()}; }
inline std::string_view ToStd(absl::string_view text) { return {text.data(), text.size()}; }

// In double quotes, with all but printable ASCII escaped, and cut after 256 bytes. A URL that may
// hold a password is cut after its scheme.
std::string Quote(std::string_view text);

// Refuses a name or a path with what copying, quoting or a Windows line end leaves behind: a space,
// quote, comma or semicolon at either end, or an invisible space anywhere. The error quotes `text`.
absl::Status CheckNothingStray(std::string_view text);

// Refuses a URL or an address that has a user, a query or a fragment. The error shows none of it.
absl::Status CheckNoSecret(std::string_view url);
// For the part of a URL after the port.
absl::Status CheckUrlDirectory(std::string_view directory);

// "500ms", "2.5s", "1m30s".
std::string FormatDuration(Duration duration);
// Takes those, "2h", "7d" and bare seconds. The error quotes `text`.
absl::StatusOr<Duration> ParseDuration(std::string_view text);

}  // namespace muster::core
