// The password and the token, which are best kept off the command line.
#pragma once

#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/arguments.h"

namespace muster::cli {

// Overwrites the passwords and the token in main's own arguments and variables, which `ps` shows.
void HidePasswords(std::span<char*> argv);

// An error names the flag or variable and the file, and never shows a secret.

// From --password or --password-file.
absl::StatusOr<std::string> PasswordFromFlags(const core::Arguments& arguments);
// From the file that MUSTER_PASSWORD_FILE names. Empty if it is not set.
absl::StatusOr<std::string> PasswordFromFileVariable();

// The embedded master's, from --token-file. If it is empty, the library looks further.
absl::StatusOr<std::string> TokenFromFlags(const core::Arguments& arguments);

}  // namespace muster::cli
