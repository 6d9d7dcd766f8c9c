#include "recipes/names.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "io/host_port.h"
#include "store/access.h"

namespace muster::recipes {

absl::Status CheckName(const Store& store, std::string_view kind, std::string_view name) {
  // A directory drops leading dots and slashes, which may be all there is.
  const core::View& view = core::Access::ClientOf(store).view();
  if (view.ToStore(name) == view.prefix()) {
    return absl::InvalidArgumentError(
        absl::StrCat(core::Quote(name), " is no ", core::ToAbsl(kind), " name: it is empty",
                     name.empty() ? "" : " without its leading dots and slashes"));
  }
  // The slash is not dropped, since etcdctl keeps it, and the two would not exclude each other.
  const absl::Status clean =
      name.ends_with('/') ? absl::InvalidArgumentError(core::Quote(name) + " ends in a slash")
                          : core::CheckNothingStray(name);
  return core::WithContext(clean, absl::StrCat("bad ", core::ToAbsl(kind), " name"));
}

bool IsAddress(std::string_view text) { return core::ParseHostPort(text).ok(); }

absl::StatusOr<std::string> ParseAddress(std::string_view text) {
  const std::string_view address = core::ToStd(absl::StripAsciiWhitespace(core::ToAbsl(text)));
  if (IsAddress(address)) return std::string(address);
  if (absl::Status safe = core::CheckNoSecret(text); !safe.ok()) {
    return core::WithContext(safe, "bad address");
  }
  return absl::InvalidArgumentError(
      core::Quote(text) + " is not HOST:PORT or [IPV6]:PORT, with a port from 1 to 65535");
}

}  // namespace muster::recipes
