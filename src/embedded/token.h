// Where the embedded master's token comes from. An error never shows a secret.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace muster::embedded {

absl::StatusOr<std::string> FreshToken();

// The file's one line that is not blank, with its spaces, since a password may have any. `source`
// is the flag or variable that named the file.
absl::StatusOr<std::string> ReadSecretFile(const char* source, const std::string& path);
absl::StatusOr<std::string> ReadTokenFile(const char* source, const std::string& path);

// `given`, else MUSTER_TOKEN, else what the file MUSTER_TOKEN_FILE holds, else empty.
absl::StatusOr<std::string> ChosenToken(const std::string& given);

// HOME, which may be empty. It is apart so that HomeToken may run on a thread of its own.
std::string HomeVariable();

// What ~/.config/muster/token holds. If there is no such file this makes it, and all who race to do
// so get the same token. It may block on a network file system. The error is Unauthenticated.
absl::StatusOr<std::string> HomeToken(const std::string& home = HomeVariable());

}  // namespace muster::embedded
