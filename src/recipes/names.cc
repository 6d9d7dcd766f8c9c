#include "recipes/names.h"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/access.h"
#include "core/text.h"

namespace muster::recipes {
namespace {

constexpr std::size_t kLongestHost = 255;

bool IsHostName(std::string_view text) {
  return !text.empty() && text.size() <= kLongestHost &&
         std::all_of(text.begin(), text.end(), [](char c) {
           return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
         });
}

bool IsIpv6(std::string_view text) {
  const std::size_t zone = text.find('%');
  if (zone != std::string_view::npos && !IsHostName(text.substr(zone + 1))) return false;
  in6_addr parsed{};
  return text.find('\0') == std::string_view::npos &&
         inet_pton(AF_INET6, std::string(text.substr(0, zone)).c_str(), &parsed) == 1;
}

bool IsPort(std::string_view text) {
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), port);
  return error == std::errc() && end == text.data() + text.size() && port != 0;
}

}  // namespace

absl::Status CheckName(const Store& store, std::string_view kind, std::string_view name) {
  // A directory drops leading dots and slashes, which may be all there is.
  const core::View& view = core::Access::ClientOf(store).view();
  if (view.ToStore(name) != view.prefix()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(core::Quote(name), " is no ", core::ToAbsl(kind), " name: it is empty",
                   name.empty() ? "" : " without its leading dots and slashes"));
}

bool IsAddress(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || !IsPort(text.substr(colon + 1))) return false;
  const std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) return IsIpv6(host.substr(1, host.size() - 2));
  return IsHostName(host);
}

absl::StatusOr<std::string> ParseAddress(std::string_view text) {
  const std::string_view address = core::ToStd(absl::StripAsciiWhitespace(core::ToAbsl(text)));
  if (IsAddress(address)) return std::string(address);
  return absl::InvalidArgumentError(
      core::Quote(text) + " is not HOST:PORT or [IPV6]:PORT, with a port from 1 to 65535");
}

}  // namespace muster::recipes
