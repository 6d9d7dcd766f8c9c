#include "etcd/endpoints.h"

#include <arpa/inet.h>
#include <sys/un.h>

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/text.h"

namespace muster::etcd {
namespace {

using core::Quote;
using core::ToAbsl;

constexpr int kDefaultPort = 2379;
constexpr auto kNowhere = std::string_view::npos;

absl::Status Bad(std::string_view item, const std::string& why) {
  return absl::InvalidArgumentError(absl::StrCat("bad endpoint ", Quote(item), ": ", why));
}

bool IsAddress(int family, const std::string& host) {
  in6_addr address{};
  return inet_pton(family, host.c_str(), &address) == 1;
}

bool IsName(std::string_view name) {
  return !name.empty() && name.size() <= 253 && std::all_of(name.begin(), name.end(), [](char c) {
    return absl::ascii_isalnum(static_cast<unsigned char>(c)) || c == '-' || c == '.' || c == '_';
  });
}

bool IsIpv6(const std::string& host) {
  const std::size_t zone = host.find('%');
  return host.find('\0') == kNowhere && IsAddress(AF_INET6, host.substr(0, zone)) &&
         (zone == kNowhere || IsName(host.substr(zone + 1)));
}

std::string PercentEncode(std::string_view text) {
  std::string encoded;
  for (const char c : text) {
    if (IsName({&c, 1}) || c == '/' || c == ':') {
      encoded += c;
    } else {
      absl::StrAppendFormat(&encoded, "%%%02X", static_cast<unsigned char>(c));
    }
  }
  return encoded;
}

absl::StatusOr<Endpoint> ParseHostPort(std::string_view item, std::string_view text) {
  Endpoint endpoint{.port = kDefaultPort};
  std::size_t host_end = std::min(text.find(':'), text.size());
  if (text.starts_with('[')) {
    host_end = text.find(']');
    if (host_end == kNowhere) return Bad(item, "the bracket is not closed");
    endpoint.host = absl::AsciiStrToLower(ToAbsl(text.substr(1, host_end++ - 1)));
    if (!IsIpv6(endpoint.host)) return Bad(item, Quote(endpoint.host) + " is no IPv6 address");
  } else {
    if (text.rfind(':') != text.find(':')) {
      return Bad(item, "it has several colons; an IPv6 address goes in brackets, as in [::1]:2379");
    }
    endpoint.host = absl::AsciiStrToLower(ToAbsl(text.substr(0, host_end)));
    if (endpoint.host.empty()) return Bad(item, "it has no host");
    const bool numeric = endpoint.host.find_first_not_of("0123456789.") == kNowhere;
    if (!IsName(endpoint.host) || (numeric && !IsAddress(AF_INET, endpoint.host))) {
      return Bad(item, Quote(endpoint.host) + " is no host name or address");
    }
  }
  const std::string_view rest = text.substr(host_end);
  if (rest.empty()) return endpoint;
  const std::string_view port = rest.substr(rest.front() == ':' ? 1 : 0);
  if (rest.front() != ':' || port.find_first_not_of("0123456789") != kNowhere ||
      !absl::SimpleAtoi(ToAbsl(port), &endpoint.port) || endpoint.port < 1 ||
      endpoint.port > 65'535) {
    return Bad(item, "the port " + Quote(port) + " is not a number from 1 to 65535");
  }
  return endpoint;
}

absl::StatusOr<Endpoint> ParseSocket(std::string_view item, bool tls) {
  std::string_view path = item.substr(item.find(':') + 1);
  if (path.starts_with("//")) path.remove_prefix(2);
  if (path.empty() || path.size() >= sizeof sockaddr_un::sun_path || path.find('\0') != kNowhere) {
    return Bad(item, "a socket's path has 1 to 107 bytes");
  }
  return Endpoint{.path = std::string(path), .tls = tls};
}

absl::StatusOr<Endpoint> ParseItem(std::string_view item, bool tls, std::string& directory) {
  if (absl::StartsWithIgnoreCase(ToAbsl(item), "unix:")) return ParseSocket(item, false);
  if (absl::StartsWithIgnoreCase(ToAbsl(item), "unixs:")) return ParseSocket(item, true);
  std::string_view rest = item;
  if (const std::size_t end = rest.find("://"); end != kNowhere) {
    const std::string scheme = absl::AsciiStrToLower(ToAbsl(rest.substr(0, end)));
    if (scheme != "etcd" && scheme != "http" && scheme != "https") {
      return Bad(item, "the scheme " + Quote(scheme) + " is not etcd, http, https or unix");
    }
    if (scheme != "etcd") tls = scheme == "https";
    rest.remove_prefix(end + 3);
  }
  const std::size_t slash = std::min(rest.find('/'), rest.size());
  std::string_view own = rest.substr(slash);
  while (own.starts_with('/')) own.remove_prefix(1);
  while (own.ends_with('/')) own.remove_suffix(1);
  if (!own.empty()) {
    if (!directory.empty() && directory != own) {
      return Bad(item, "an earlier endpoint names another directory, " + Quote(directory));
    }
    directory = own;
  }
  absl::StatusOr<Endpoint> endpoint = ParseHostPort(item, rest.substr(0, slash));
  if (endpoint.ok()) endpoint->tls = tls;
  return endpoint;
}

}  // namespace

std::string Endpoint::Name() const {
  if (host.empty()) return "unix:" + PercentEncode(path);
  return host.find(':') == kNowhere ? absl::StrCat(host, ":", port)
                                    : absl::StrCat("[", host, "]:", port);
}

std::string Endpoint::Target() const {
  if (host.empty()) return Name();
  if (IsIpv6(host)) return absl::StrCat("ipv6:[", PercentEncode(host), "]:", port);
  return (IsAddress(AF_INET, host) ? "ipv4:" : "dns:///") + Name();
}

absl::StatusOr<EndpointList> ParseEndpoints(const std::vector<std::string>& texts,
                                            bool tls_by_default) {
  EndpointList list;
  for (const std::string& text : texts) {
    // Checked first, and not quoted: what precedes the '@' is likely a password.
    if (absl::StrContains(text, '@') && !absl::StartsWithIgnoreCase(text, "unix")) {
      return absl::InvalidArgumentError(
          "bad endpoint: it has an '@'; give the user and password separately");
    }
    for (const absl::string_view item :
         absl::StrSplit(text, absl::ByAnyChar(", \t\r\n"), absl::SkipEmpty())) {
      const auto endpoint = ParseItem(core::ToStd(item), tls_by_default, list.directory);
      if (!endpoint.ok()) return endpoint.status();
      if (std::count(list.endpoints.begin(), list.endpoints.end(), *endpoint) == 0) {
        list.endpoints.push_back(*endpoint);
      }
    }
  }
  if (list.endpoints.empty()) {
    return absl::InvalidArgumentError("the list of etcd endpoints is empty: " +
                                      Quote(absl::StrJoin(texts, ",")));
  }
  return list;
}

}  // namespace muster::etcd
