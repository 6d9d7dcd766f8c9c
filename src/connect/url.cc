#include "connect/url.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "core/status.h"
#include "core/text.h"

namespace muster {

absl::StatusOr<StoreUrl> ParseStoreUrl(std::string_view text) {
  text = core::ToStd(absl::StripAsciiWhitespace(core::ToAbsl(text)));
  const bool may_hold_secret = text.find_first_of("@?#") != std::string_view::npos;
  std::string scheme = "http";
  if (const std::size_t end = text.find("://"); end != std::string_view::npos) {
    scheme = absl::AsciiStrToLower(core::ToAbsl(text.substr(0, end)));
    text.remove_prefix(end + 3);
  }
  if (scheme == "etcd") return StoreUrl{.scheme = StoreUrl::Scheme::kEtcd};
  const auto bad = [](const std::string& why) {
    return absl::InvalidArgumentError("bad store URL: " + why);
  };
  // First, since what follows quotes the URL.
  if (may_hold_secret) {
    return bad("it takes no user, password or query; a token goes in MUSTER_TOKEN");
  }
  if (scheme == "https") return bad("the embedded master has no TLS; for etcd, write etcd://");
  if (scheme == "memory")
    return StoreUrl{.scheme = StoreUrl::Scheme::kMemory, .directory = std::string(text)};
  if (scheme != "http") return bad(core::Quote(scheme) + " is not etcd, http or memory");
  if (text.empty()) return bad("it names no host; write HOST:PORT or etcd://HOST:2379");
  if (text.find(',') != std::string_view::npos) {
    return bad("the embedded master has one address; a list of etcd's begins with etcd://");
  }
  const std::size_t slash = std::min(text.find('/'), text.size());
  const auto master = http::ParseHostPort(text.substr(0, slash));
  if (!master.ok()) return bad(core::MessageOf(master.status()));
  if (master->port == 0) return bad("other nodes could not find port 0");
  return StoreUrl{.master = *master, .directory = std::string(text.substr(slash))};
}

}  // namespace muster
