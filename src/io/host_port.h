// "host:port", wherever people type it or other tools store it.
#pragma once

#include <netdb.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace muster::core {

struct HostPort {
  std::string host{};  // Without brackets.
  int port = 0;

  std::string ToString() const;
};

struct PortRule {
  int lowest = 1;
  std::optional<int> if_absent{};  // Unset: the port is required.
};

// "host:port" or "[v6]:port". It looks nothing up. The error is a reason, such as "it has no port",
// for the caller to say what `text` was meant to be.
absl::StatusOr<HostPort> ParseHostPort(std::string_view text, const PortRule& rule = {});

// A list of at least one TCP address, or Unavailable. It may block, and cannot be interrupted.
absl::StatusOr<std::shared_ptr<addrinfo>> LookUp(const HostPort& where, int flags = 0);

// Four decimal numbers, and none of the short or octal forms that a resolver would also take.
bool IsIpv4(std::string_view host);
// Without brackets, and with or without a zone.
bool IsIpv6(std::string_view host);

}  // namespace muster::core
