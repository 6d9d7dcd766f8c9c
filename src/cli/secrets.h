// The password and the token, which are best kept off the command line.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "cli/arguments.h"

namespace muster::cli {

// An error names the flag or variable and the file, and never shows a secret.

// From --password or --password-file.
absl::StatusOr<std::string> PasswordFromFlags(const Arguments& arguments);
// From the file that MUSTER_PASSWORD_FILE names. Empty if it is not set.
absl::StatusOr<std::string> PasswordFromFileVariable();

// The embedded master's: from --token-file, or else MUSTER_TOKEN, or else MUSTER_TOKEN_FILE. Empty
// if none is given.
absl::StatusOr<std::string> FindToken(const Arguments& arguments);

}  // namespace muster::cli
