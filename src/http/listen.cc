#include "http/listen.h"

#include "base/status.h"
#include "base/text.h"

namespace muster::http {

absl::StatusOr<HostPort> ParseListenAddress(std::string_view text) {
  if (absl::Status safe = core::CheckNoSecret(text); !safe.ok()) return safe;
  absl::StatusOr<HostPort> where = core::ParseHostPort(text, {.lowest = 0});
  if (where.ok()) return where;
  return core::WithContext(where.status(), core::Quote(text) + " is not HOST:PORT");
}

absl::StatusOr<core::Fd> ListenOn(const HostPort& where) {
  const auto addresses = Resolve(where);
  if (!addresses.ok()) return addresses.status();
  for (const Address& address : *addresses) {
    if (address.IsLocal() || address.IsWildcard()) return Listen(address);
  }
  return absl::FailedPreconditionError("cannot listen on " + where.ToString() +
                                       ": this machine has no such address");
}

}  // namespace muster::http
