#include "launch/network.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>

#include "http/dialer.h"
#include "launch/config/raw_settings.h"

namespace muster::launch {
namespace {

using core::Fd;

using Clock = std::chrono::steady_clock;

constexpr Duration kStoreLookupLimit{5'000};

// A dual-stack socket's port is free for both kinds of address.
absl::StatusOr<std::pair<int, Fd>> HoldFreePort() {
  http::Address address;
  address.storage.ss_family = AF_INET6;
  Fd socket(::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int off = 0;
  if (!socket || setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off) != 0) {
    address.storage.ss_family = AF_INET;
    socket = Fd(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  }
  if (!socket || bind(socket.get(), address.raw(), address.size) != 0 ||
      getsockname(socket.get(), address.raw(), &address.size) != 0) {
    return core::SystemError(errno, "cannot find a free port for the workers");
  }
  return std::pair(address.Numeric().port, std::move(socket));
}

}  // namespace

std::string AddressTowards(const std::string& store_url, const std::stop_token& stop) {
  const std::size_t scheme = store_url.find("://");
  std::string first = store_url.substr(scheme == std::string::npos ? 0 : scheme + 3);
  first = first.substr(0, first.find_first_of(",/"));
  const absl::StatusOr<http::HostPort> where = core::ParseHostPort(WithPort(first, "2379"));
  if (!where.ok()) return http::OutwardAddress();
  const auto found = http::ResolveBy(*where, Clock::now() + kStoreLookupLimit, stop);
  if (found.ok() && !found->front().IsLoopback() && !found->front().IsWildcard()) {
    http::Address store = found->front();
    const Fd probe(socket(store.storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (probe && connect(probe.get(), store.raw(), store.size) == 0) {
      return http::LocalEndOf(probe).Numeric().host;
    }
  }
  return http::OutwardAddress();
}

absl::StatusOr<std::string> AwaitName(const std::string& host, Duration timeout,
                                      const std::stop_token& stop) {
  const auto addresses = http::AwaitAddresses({host, 0}, Clock::now() + timeout, stop,
                                              " (--host sets a node's address)");
  if (!addresses.ok()) return addresses.status();
  return addresses->front().Numeric().host;
}

bool IsOwnMachineOnly(const std::string& address) {
  const auto numeric = http::ParseNumeric({address, 0});
  return numeric && (numeric->IsLoopback() || numeric->IsWildcard());
}

std::string NetworkId() {
  constexpr std::size_t kBootIdPart = 8;
  std::string boot(kBootIdPart, '0');
  const Fd file(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
  if (file && read(file.get(), boot.data(), boot.size()) < 0) boot = "unknown";
  struct stat name_space {};
  stat("/proc/self/ns/net", &name_space);
  return boot + "-" + std::to_string(name_space.st_ino);
}

absl::StatusOr<HeldPorts> HoldFreePorts(int count, const std::vector<int>& avoid) {
  HeldPorts ports;
  while (std::ssize(ports.numbers) < count) {
    auto port = HoldFreePort();
    if (!port.ok()) return port.status();
    if (std::count(avoid.begin(), avoid.end(), port->first) == 0)
      ports.numbers.push_back(port->first);
    ports.sockets.push_back(std::move(port->second));
  }
  return ports;
}

}  // namespace muster::launch
