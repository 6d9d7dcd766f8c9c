#include "etcd/endpoints.h"

#include <sys/un.h>

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/percent.h"
#include "base/status.h"
#include "base/text.h"
#include "io/host_port.h"

namespace muster::etcd {
namespace {

using core::Quote;
using core::ToAbsl;

constexpr int kDefaultPort = 2379;
constexpr auto kNowhere = std::string_view::npos;

absl::Status Bad(std::string_view item, const std::string& why) {
  return absl::InvalidArgumentError(absl::StrCat("bad endpoint ", Quote(item), ": ", why));
}

bool IsSocket(std::string_view item) {
  return absl::StartsWithIgnoreCase(ToAbsl(item), "unix:") ||
         absl::StartsWithIgnoreCase(ToAbsl(item), "unixs:");
}

// An IPv6 address's zone is an interface's name, where case matters.
std::string InLowerCase(const std::string& host) {
  const std::size_t zone = std::min(host.find('%'), host.size());
  return absl::AsciiStrToLower(host.substr(0, zone)) + host.substr(zone);
}

absl::StatusOr<Endpoint> ParseSocket(std::string_view item) {
  const bool tls = absl::StartsWithIgnoreCase(ToAbsl(item), "unixs:");
  std::string_view path = item.substr(item.find(':') + 1);
  if (path.starts_with("//")) path.remove_prefix(2);
  if (path.empty() || path.size() >= sizeof sockaddr_un::sun_path || path.find('\0') != kNowhere) {
    return Bad(item, "a socket's path has 1 to 107 bytes");
  }
  return Endpoint{.path = std::string(path), .tls = tls};
}

// A socket's path may have an '@', though not after "user:password".
absl::Status CheckNoSecretIn(std::string_view item) {
  const bool plain_path =
      IsSocket(item) && item.find(':') == item.rfind(':') && item.find_first_of("?#") == kNowhere;
  return plain_path ? absl::OkStatus() : core::CheckNoSecret(item);
}

// One in a directory stays where it is, unless another URL follows it.
void SplitAtSemicolons(std::string_view text, std::vector<std::string_view>& items) {
  for (std::size_t end = text.find(';'); end != kNowhere; end = text.find(';')) {
    const std::string_view item = text.substr(0, end);
    const std::size_t scheme = item.find("://");
    const std::size_t slash = item.find('/', scheme == kNowhere ? 0 : scheme + 3);
    const bool has_directory = !IsSocket(item) && item.find_first_not_of('/', slash) != kNowhere;
    if (has_directory && text.find("://", end) == kNowhere) break;
    if (!item.empty()) items.push_back(item);
    text.remove_prefix(end + 1);
  }
  if (!text.empty()) items.push_back(text);
}

absl::StatusOr<Endpoint> ParseItem(std::string_view item, bool tls, std::string& directory) {
  if (IsSocket(item)) return ParseSocket(item);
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
  if (absl::Status clean = core::CheckUrlDirectory(own); !clean.ok()) {
    return Bad(item, core::MessageOf(clean));
  }
  // Even if this one has none: it may be the rest of a directory with a comma or a space in it.
  if (!directory.empty() && directory != own) {
    return Bad(item, "an earlier endpoint names another directory, " + Quote(directory) +
                         "; give one, after the last endpoint");
  }
  directory = own;
  const auto where = core::ParseHostPort(rest.substr(0, slash), {.if_absent = kDefaultPort});
  if (!where.ok()) return Bad(item, core::MessageOf(where.status()));
  Endpoint endpoint{.host = InLowerCase(where->host), .port = where->port, .tls = tls};
  if (endpoint.IsSrv() && rest.find(':') < slash) return Bad(item, "SRV records give the port");
  return endpoint;
}

}  // namespace

std::string Endpoint::Name() const {
  if (host.empty()) return "unix:" + core::PercentEncode(path, "/:");
  return IsSrv() ? host : core::HostPort{host, port}.ToString();
}

std::string Endpoint::Target() const {
  if (host.empty()) return Name();
  if (!core::IsIpv6(host)) return "ipv4:" + Name();
  return absl::StrCat("ipv6:[", core::PercentEncode(host, ":"), "]:", port);
}

absl::StatusOr<EndpointList> ParseEndpoints(const std::vector<std::string>& texts,
                                            bool tls_by_default) {
  std::vector<std::string_view> items;
  for (const std::string& text : texts) {
    for (const absl::string_view item :
         absl::StrSplit(text, absl::ByAnyChar(", \t\r\n"), absl::SkipEmpty())) {
      // Before any item is quoted, since a password may have a comma in it.
      if (absl::Status safe = CheckNoSecretIn(core::ToStd(item)); !safe.ok()) {
        return core::WithContext(safe, "bad endpoint");
      }
      SplitAtSemicolons(core::ToStd(item), items);
    }
  }
  EndpointList list;
  for (const std::string_view item : items) {
    const auto endpoint = ParseItem(item, tls_by_default, list.directory);
    if (!endpoint.ok()) return endpoint.status();
    if (std::count(list.endpoints.begin(), list.endpoints.end(), *endpoint) == 0) {
      list.endpoints.push_back(*endpoint);
    }
  }
  if (list.endpoints.empty()) {
    return absl::InvalidArgumentError("the list of etcd endpoints is empty: " +
                                      Quote(absl::StrJoin(texts, ",")));
  }
  return list;
}

}  // namespace muster::etcd
