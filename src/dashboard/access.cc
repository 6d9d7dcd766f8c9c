#include "dashboard/access.h"

#include <openssl/crypto.h>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "io/host_port.h"

namespace muster::dashboard {
namespace {

// Prometheus sends it as a bearer token, and a browser as the password of any user.
std::string TokenIn(std::string_view authorization) {
  const std::pair<std::string, std::string> words =
      absl::StrSplit(core::ToAbsl(authorization), absl::MaxSplits(' ', 1));
  const absl::string_view given = absl::StripLeadingAsciiWhitespace(words.second);
  if (absl::EqualsIgnoreCase(words.first, "Bearer")) return std::string(given);
  std::string login;
  if (!absl::EqualsIgnoreCase(words.first, "Basic") || !absl::Base64Unescape(given, &login)) {
    return "";
  }
  const std::size_t colon = login.find(':');
  return colon == std::string::npos ? "" : login.substr(colon + 1);
}

// Another site can point its own name at loopback, and its scripts could then read this server.
// It cannot do so with an IP address or with localhost. Any port will do, for the sake of tunnels.
bool IsOwnHost(std::string_view field, const std::string& own_name) {
  if (field.empty()) return true;  // Browsers always send one.
  const auto where = core::ParseHostPort(field, {.if_absent = 80});
  if (!where.ok()) return false;
  const std::string& host = where->host;
  return core::IsIpv4(host) || core::IsIpv6(host) || absl::EqualsIgnoreCase(host, "localhost") ||
         absl::EqualsIgnoreCase(host, own_name);
}

}  // namespace

std::optional<http::Response> CheckAccess(const AccessRule& rule, const http::Request& request) {
  if (rule.token.empty()) {
    if (!rule.loopback || IsOwnHost(request.head.Field("host"), rule.own_name)) return std::nullopt;
    return http::Refusal(http::kForbidden,
                         "this dashboard has no token, so it answers only to localhost or an IP "
                         "address. To use another name, start it with MUSTER_TOKEN set");
  }
  const std::string given = TokenIn(request.head.Field("authorization"));
  if (given.size() == rule.token.size() &&
      CRYPTO_memcmp(given.data(), rule.token.data(), given.size()) == 0) {
    return std::nullopt;
  }
  return http::Refusal(http::kUnauthorized,
                       "this dashboard needs its token: in a browser as the password of any user, "
                       "or else as \"Authorization: Bearer TOKEN\". By default it is in "
                       "~/.config/muster/token on the dashboard's machine",
                       "WWW-Authenticate: Basic realm=\"muster: the password is the token\"");
}

}  // namespace muster::dashboard
