// From what a user typed to a socket that listens there.
#pragma once

#include <string_view>

#include "http/address.h"

namespace muster::http {

// HOST:PORT, where port 0 is any. An error shows no secret.
absl::StatusOr<HostPort> ParseListenAddress(std::string_view text);

// On the first of the host's addresses that is this machine's, or a wildcard. May block.
absl::StatusOr<core::Fd> ListenOn(const HostPort& where);

}  // namespace muster::http
