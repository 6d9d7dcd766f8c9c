#include "io/host_port.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"

namespace muster::core {
namespace {

constexpr auto kNowhere = std::string_view::npos;
constexpr std::size_t kLongestName = 255;

bool IsName(std::string_view name) {
  return !name.empty() && name.size() <= kLongestName &&
         std::all_of(name.begin(), name.end(), [](char c) {
           return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_';
         });
}

bool IsAddress(int family, std::string_view host) {
  in6_addr address{};
  return host.find('\0') == kNowhere && inet_pton(family, std::string(host).c_str(), &address) == 1;
}

// Takes the host off the front of `text`.
absl::StatusOr<std::string_view> TakeHost(std::string_view& text) {
  if (text.starts_with('[')) {
    const std::size_t end = text.find(']');
    if (end == kNowhere) return absl::InvalidArgumentError("the bracket is not closed");
    const std::string_view host = text.substr(1, end - 1);
    text.remove_prefix(end + 1);
    if (IsIpv6(host)) return host;
    return absl::InvalidArgumentError(Quote(host) + " is no IPv6 address");
  }
  if (text.find(':') != text.rfind(':')) {
    return absl::InvalidArgumentError(
        "it has several colons; an IPv6 address goes in brackets, as in [::1]:2379");
  }
  const std::string_view host = text.substr(0, text.find(':'));
  text.remove_prefix(host.size());
  if (host.empty()) return absl::InvalidArgumentError("it has no host");
  const bool numeric = host.find_first_not_of("0123456789.") == kNowhere;
  if (numeric ? IsIpv4(host) : IsName(host)) return host;
  return absl::InvalidArgumentError(Quote(host) + " is no host name or address");
}

}  // namespace

std::string HostPort::ToString() const {
  const bool v6 = host.find(':') != kNowhere;
  return absl::StrCat(v6 ? "[" : "", host, v6 ? "]:" : ":", port);
}

absl::StatusOr<HostPort> ParseHostPort(std::string_view text, const PortRule& rule) {
  const absl::StatusOr<std::string_view> host = TakeHost(text);
  if (!host.ok()) return host.status();
  if (text.empty()) {
    if (!rule.if_absent) return absl::InvalidArgumentError("it has no port");
    return HostPort{std::string(*host), *rule.if_absent};
  }
  const bool has_colon = text.starts_with(':');
  if (has_colon) text.remove_prefix(1);
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), port);
  if (!has_colon || error != std::errc() || end != text.data() + text.size() ||
      port < rule.lowest) {
    return absl::InvalidArgumentError(
        absl::StrCat("the port ", Quote(text), " is not a number from ", rule.lowest, " to 65535"));
  }
  return HostPort{std::string(*host), port};
}

absl::StatusOr<std::shared_ptr<addrinfo>> LookUp(const HostPort& where, int flags) {
  addrinfo hints{};
  hints.ai_flags = flags | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(where.host.c_str(), std::to_string(where.port).c_str(), &hints, &list);
  if (error == 0) return std::shared_ptr<addrinfo>(list, freeaddrinfo);
  const std::string reason = error == EAI_SYSTEM ? ErrorText(errno) : gai_strerror(error);
  return absl::UnavailableError(absl::StrCat("cannot resolve ", Quote(where.host), ": ", reason));
}

bool IsIpv4(std::string_view host) { return IsAddress(AF_INET, host); }

bool IsIpv6(std::string_view host) {
  const std::size_t zone = host.find('%');
  return IsAddress(AF_INET6, host.substr(0, zone)) &&
         (zone == kNowhere || IsName(host.substr(zone + 1)));
}

}  // namespace muster::core
