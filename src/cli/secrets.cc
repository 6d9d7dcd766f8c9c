#include "cli/secrets.h"

#include <cstdlib>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/log.h"
#include "core/status.h"
#include "core/text.h"
#include "core/text_file.h"
#include "http/message.h"

namespace muster::cli {
namespace {

constexpr std::size_t kMaxFileBytes = std::size_t{64} << 10;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string NameOfFile(const char* source, const std::string& path) {
  return absl::StrCat(source, " ", core::Quote(path));
}

// The file's one line that is not blank, with its spaces, since a password may have any.
absl::StatusOr<std::string> ReadSecret(const char* source, const std::string& path) {
  const auto bad = [&](absl::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat(NameOfFile(source, path), " ", why));
  };
  const absl::StatusOr<std::string> text = core::ReadTextFile(path, kMaxFileBytes);
  if (!text.ok()) return bad(text.status().message());
  std::vector<std::string> lines =
      absl::StrSplit(*text, absl::ByAnyChar("\r\n"), absl::SkipWhitespace());
  if (lines.empty()) return bad("is empty");
  if (lines.size() > 1) return bad("has more than one line: it must hold the secret alone");
  return lines.front();
}

absl::StatusOr<std::string> ReadPassword(const char* source, const std::string& path) {
  absl::StatusOr<std::string> password = ReadSecret(source, path);
  if (password.ok() && absl::StripAsciiWhitespace(*password) != *password) {
    core::Log(LogLevel::kWarning, NameOfFile(source, path) +
                                      " has spaces around the password, which count as part of it");
  }
  return password;
}

absl::StatusOr<std::string> ReadToken(const char* source, const std::string& path) {
  absl::StatusOr<std::string> token = ReadSecret(source, path);
  if (!token.ok()) return token;
  absl::StripAsciiWhitespace(&*token);
  const absl::Status usable = http::CheckToken(*token);
  if (!usable.ok()) return core::WithContext(usable, NameOfFile(source, path));
  return token;
}

}  // namespace

absl::StatusOr<std::string> PasswordFromFlags(const Arguments& arguments) {
  const std::optional<std::string> path = arguments.Find("password-file");
  if (!path) return arguments.Text("password");
  if (arguments.Find("password")) {
    return absl::InvalidArgumentError("give --password or --password-file, not both");
  }
  return ReadPassword("--password-file", *path);
}

absl::StatusOr<std::string> PasswordFromFileVariable() {
  const std::string path = Variable("MUSTER_PASSWORD_FILE");
  if (path.empty()) return "";
  return ReadPassword("MUSTER_PASSWORD_FILE", path);
}

absl::StatusOr<std::string> FindToken(const Arguments& arguments) {
  if (const auto path = arguments.Find("token-file")) return ReadToken("--token-file", *path);
  // A value that was read from a file often keeps its line end.
  std::string token = Variable("MUSTER_TOKEN");
  absl::StripAsciiWhitespace(&token);
  const std::string path = Variable("MUSTER_TOKEN_FILE");
  if (!token.empty() || path.empty()) return token;
  return ReadToken("MUSTER_TOKEN_FILE", path);
}

}  // namespace muster::cli
