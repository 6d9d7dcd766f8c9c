// The address and the ports by which other nodes reach this one's workers.
#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "io/files.h"
#include "muster/call.h"

namespace muster::launch {

// The address of the interface that leads to the store, or of the default route. It sends nothing
// but a name lookup.
std::string AddressTowards(const std::string& store_url, const std::stop_token& stop);

// Returns an IP address of `host`. A scheduler's names may lag, so it tries until the timeout.
absl::StatusOr<std::string> AwaitName(const std::string& host, Duration timeout,
                                      const std::stop_token& stop);

// Whether only its own machine can use this IP address: it is loopback, or a wildcard.
bool IsOwnMachineOnly(const std::string& address);

// The same for all processes that share a loopback interface.
std::string NetworkId();

// Ports that nobody else is given while this lives.
struct HeldPorts {
  std::vector<int> numbers{};
  std::vector<core::Fd> sockets{};
};

// None of them is in `avoid`.
absl::StatusOr<HeldPorts> HoldFreePorts(int count, const std::vector<int>& avoid);

}  // namespace muster::launch
