#include "cli/secrets.h"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/log.h"
#include "base/text.h"
#include "embedded/token.h"

namespace muster::cli {
namespace {

absl::StatusOr<std::string> ReadPassword(const char* source, const std::string& path) {
  absl::StatusOr<std::string> password = embedded::ReadSecretFile(source, path);
  if (password.ok() && absl::StripAsciiWhitespace(*password) != *password) {
    core::Log(LogLevel::kWarning,
              absl::StrCat(source, " ", core::Quote(path),
                           " has spaces around the password, which count as part of it"));
  }
  return password;
}

// --password has no abbreviation, since --password-file shares them all.
bool NamesUser(std::string_view word) {
  return word.size() > 2 && std::string_view("--user").starts_with(word);
}

// Where a password begins in a word of the command line, or npos.
std::size_t PasswordStart(std::string_view previous, std::string_view word) {
  if (previous == "--password") return 0;
  if (word.starts_with("--password=")) return word.find('=') + 1;
  const std::size_t colon = word.find(':');
  const bool names_user = NamesUser(previous) || NamesUser(word.substr(0, word.find('=')));
  return names_user && colon != std::string_view::npos ? colon + 1 : std::string_view::npos;
}

}  // namespace

void HidePasswords(std::span<char*> argv) {
  // From the end, so that each word is judged by the one before it as that was typed.
  for (std::size_t i = argv.size(); i-- > 1;) {
    const std::string_view word = argv[i];
    const std::size_t start = PasswordStart(argv[i - 1], word);
    if (start != std::string_view::npos) std::fill(argv[i] + start, argv[i] + word.size(), '*');
  }
  // ps shows the variables as they were at the start, and setenv puts its copy elsewhere.
  for (const char* name : {"MUSTER_TOKEN", "ETCDCTL_PASSWORD", "ETCDCTL_USER"}) {
    char* const value = std::getenv(name);
    if (value != nullptr && setenv(name, value, 1) == 0)
      std::fill_n(value, std::strlen(value), '*');
  }
}

absl::StatusOr<std::string> PasswordFromFlags(const core::Arguments& arguments) {
  const std::optional<std::string> path = arguments.Find("password-file");
  if (!path) return arguments.Text("password");
  if (arguments.Find("password")) {
    return absl::InvalidArgumentError("give --password or --password-file, not both");
  }
  return ReadPassword("--password-file", *path);
}

absl::StatusOr<std::string> PasswordFromFileVariable() {
  const char* path = std::getenv("MUSTER_PASSWORD_FILE");
  if (path == nullptr || *path == '\0') return "";
  return ReadPassword("MUSTER_PASSWORD_FILE", path);
}

absl::StatusOr<std::string> TokenFromFlags(const core::Arguments& arguments) {
  const std::optional<std::string> path = arguments.Find("token-file");
  if (!path) return "";
  if (arguments.Flag("no-auth")) {
    return absl::InvalidArgumentError("give --token-file or --no-auth, not both");
  }
  return embedded::ReadTokenFile("--token-file", *path);
}

}  // namespace muster::cli
