// Host names, IP addresses and which of them are this machine's.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/fd.h"
#include "io/host_port.h"

namespace muster::http {

using core::HostPort;

struct Address {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  sockaddr* raw() { return reinterpret_cast<sockaddr*>(&storage); }
  const sockaddr* raw() const { return reinterpret_cast<const sockaddr*>(&storage); }
  HostPort Numeric() const;
  bool IsLoopback() const;
  bool IsWildcard() const;
  // One of this machine's interfaces has it. A wildcard is nobody's.
  bool IsLocal() const;
};

Address LocalEndOf(const core::Fd& socket);

// Never blocks: nothing unless the host is an IP address.
std::optional<Address> ParseNumeric(const HostPort& where);
// May block. At least one address, in the same order on every node; or Unavailable.
absl::StatusOr<std::vector<Address>> Resolve(const HostPort& where);

// The IP address that other machines most likely reach this one by: that of the default route's
// interface, else of any that is up, else loopback. It sends nothing.
std::string OutwardAddress();

// A non-blocking listener; AlreadyExists if the port is in use.
absl::StatusOr<core::Fd> Listen(const Address& address);

}  // namespace muster::http
