// Opens a TCP connection without blocking the loop.
#pragma once

#include "http/address.h"
#include "http/reactor.h"

namespace muster::http {

// Resolves the name afresh, since a restarted master may have moved, and tries each of its
// addresses. It has no deadline of its own. On the loop.
core::Pending Dial(Reactor& reactor, const HostPort& where, Done<core::Fd> done);

// Whether something accepts a connection at that address. It blocks, but briefly.
bool Answers(const Address& address);

// As Resolve, but it ends at the deadline (Unavailable) or at a stop.
absl::StatusOr<std::vector<Address>> ResolveBy(const HostPort& where, core::TimePoint deadline,
                                               const std::stop_token& stop);

// A scheduler may start a node before its name is known, even to itself. This asks until the
// deadline, and logs each failure with `advice` after it.
absl::StatusOr<std::vector<Address>> AwaitAddresses(const HostPort& where, core::TimePoint deadline,
                                                    const std::stop_token& stop,
                                                    const char* advice = "");

}  // namespace muster::http
