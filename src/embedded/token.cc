#include "embedded/token.h"

#include <fcntl.h>
#include <openssl/rand.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/fd.h"
#include "base/status.h"
#include "base/text.h"
#include "io/text_file.h"

namespace muster::embedded {
namespace {

constexpr std::size_t kMaxSecretFileBytes = std::size_t{64} << 10;

absl::StatusOr<std::string> Checked(std::string token, const std::string& source) {
  const bool fits_header = std::all_of(token.begin(), token.end(), absl::ascii_isgraph);
  if (token.size() <= 1'024 && fits_header) return token;
  return absl::InvalidArgumentError(
      source + "a token is at most 1024 characters of visible ASCII, with no space or line end");
}

std::string VariableOrEmpty(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Services and some schedulers set no HOME.
std::string HomeOfAccount() {
  std::vector<char> buffer(std::size_t{16} << 10);
  passwd account{};
  passwd* found = nullptr;
  getpwuid_r(geteuid(), &account, buffer.data(), buffer.size(), &found);
  return found == nullptr || found->pw_dir == nullptr ? "" : found->pw_dir;
}

// Returns 0 or an errno. The file appears whole or not at all, and link, unlike rename, never
// replaces it. Over NFS too, exactly one link wins.
int PublishOnce(const std::string& path, const std::string& text) {
  std::string draft = path + ".XXXXXX";
  const core::Fd file(mkostemp(draft.data(), O_CLOEXEC));  // With mode 0600.
  if (!file) return errno;
  int error = core::WriteAll(file.get(), text);
  if (error == 0 && (fsync(file.get()) != 0 || link(draft.c_str(), path.c_str()) != 0)) {
    error = errno;
  }
  unlink(draft.c_str());
  return error == EEXIST ? 0 : error;
}

absl::StatusOr<std::string> ReadOrMakeHomeToken(const std::string& home) {
  if (home.empty()) return absl::NotFoundError("HOME is not set, so there is no token file");
  const std::string path = home + "/.config/muster/token";
  const std::string name = "the token file " + core::Quote(path);
  struct stat file {};
  if (stat(path.c_str(), &file) != 0) {
    const absl::StatusOr<std::string> token = FreshToken();
    if (!token.ok()) return token.status();
    int error = 0;
    for (const char* folder : {"/.config", "/.config/muster"}) {
      if (error == 0 && mkdir((home + folder).c_str(), S_IRWXU) != 0 && errno != EEXIST) {
        error = errno;
      }
    }
    if (error == 0) error = PublishOnce(path, *token + "\n");
    if (stat(path.c_str(), &file) != 0) {
      return absl::NotFoundError(name +
                                 " cannot be made: " + core::ErrorText(error == 0 ? errno : error));
    }
  }
  if (S_ISREG(file.st_mode) && (file.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    return absl::PermissionDeniedError(
        name + " is open to other users: delete it to get a new token, or `chmod 600` it");
  }
  return ReadTokenFile("the token file", path);
}

}  // namespace

absl::StatusOr<std::string> FreshToken() {
  unsigned char bytes[16];
  if (RAND_bytes(bytes, sizeof bytes) != 1) {
    return absl::InternalError("no random bytes for a token");
  }
  return absl::BytesToHexString({reinterpret_cast<const char*>(bytes), sizeof bytes});
}

absl::StatusOr<std::string> ReadSecretFile(const char* source, const std::string& path) {
  const auto bad = [&](absl::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat(source, " ", core::Quote(path), " ", why));
  };
  const absl::StatusOr<std::string> text = core::ReadTextFile(path, kMaxSecretFileBytes);
  if (!text.ok()) return bad(text.status().message());
  std::vector<std::string> lines =
      absl::StrSplit(*text, absl::ByAnyChar("\r\n"), absl::SkipWhitespace());
  if (lines.empty()) return bad("is empty");
  if (lines.size() > 1) return bad("has more than one line: it must hold the secret alone");
  return lines.front();
}

absl::StatusOr<std::string> ReadTokenFile(const char* source, const std::string& path) {
  absl::StatusOr<std::string> token = ReadSecretFile(source, path);
  if (!token.ok()) return token;
  absl::StripAsciiWhitespace(&*token);
  return Checked(*token, absl::StrCat(source, " ", core::Quote(path), ": "));
}

absl::StatusOr<std::string> ChosenToken(const std::string& given) {
  if (!given.empty()) return Checked(given, "");
  // A value that was read from a file often keeps its line end.
  std::string token = VariableOrEmpty("MUSTER_TOKEN");
  absl::StripAsciiWhitespace(&token);
  const std::string path = VariableOrEmpty("MUSTER_TOKEN_FILE");
  if (!token.empty() || path.empty()) return Checked(token, "MUSTER_TOKEN: ");
  return ReadTokenFile("MUSTER_TOKEN_FILE", path);
}

std::string HomeVariable() { return VariableOrEmpty("HOME"); }

absl::StatusOr<std::string> HomeToken(const std::string& home) {
  absl::StatusOr<std::string> token = ReadOrMakeHomeToken(home.empty() ? HomeOfAccount() : home);
  if (token.ok()) return token;
  return absl::UnauthenticatedError(absl::StrCat(
      "the master needs a token, and ", token.status().message(),
      ". You can also set MUSTER_TOKEN to one secret on every node, or start the master with "
      "--no-auth"));
}

}  // namespace muster::embedded
