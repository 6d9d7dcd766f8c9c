#include "connect/url.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "base/text.h"
#include "etcd/endpoints.h"

namespace muster {

absl::Status CheckEtcdEndpoints(const std::string& list) {
  return etcd::ParseEndpoints({list}, /*tls_by_default=*/false).status();
}

absl::StatusOr<StoreUrl> ParseStoreUrl(std::string_view text) {
  text = core::ToStd(absl::StripAsciiWhitespace(core::ToAbsl(text)));
  const std::string whole(text);
  std::string scheme = "http";
  if (const std::size_t end = text.find("://"); end != std::string_view::npos) {
    scheme = absl::AsciiStrToLower(core::ToAbsl(text.substr(0, end)));
    text.remove_prefix(end + 3);
  }
  if (scheme == "etcd") {
    if (absl::Status valid = CheckEtcdEndpoints(whole); !valid.ok()) return valid;
    return StoreUrl{.scheme = StoreUrl::Scheme::kEtcd};
  }
  const auto bad = [](const std::string& why) {
    return absl::InvalidArgumentError("bad store URL: " + why);
  };
  // First, since what follows quotes the URL.
  if (absl::Status safe = core::CheckNoSecret(whole); !safe.ok()) return bad(core::MessageOf(safe));
  if (scheme == "https") return bad("the embedded master has no TLS; for etcd, write etcd://");
  if (scheme == "memory")
    return StoreUrl{.scheme = StoreUrl::Scheme::kMemory, .directory = std::string(text)};
  if (scheme != "http") return bad(core::Quote(scheme) + " is not etcd, http or memory");
  if (text.empty()) return bad("it names no host; write HOST:PORT or etcd://HOST:2379");
  if (text.find(',') != std::string_view::npos) {
    return bad("the embedded master has one address; a list of etcd's begins with etcd://");
  }
  const std::size_t slash = std::min(text.find('/'), text.size());
  const auto master = core::ParseHostPort(text.substr(0, slash), {.lowest = 0});
  if (!master.ok()) {
    return bad(core::Quote(text.substr(0, slash)) +
               " is not HOST:PORT: " + core::MessageOf(master.status()));
  }
  if (master->port == 0) return bad("other nodes could not find port 0");
  if (absl::Status clean = core::CheckUrlDirectory(text.substr(slash)); !clean.ok()) {
    return bad(core::MessageOf(clean));
  }
  return StoreUrl{.master = *master, .directory = std::string(text.substr(slash))};
}

}  // namespace muster
