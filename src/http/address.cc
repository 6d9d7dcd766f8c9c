#include "http/address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace muster::http {
namespace {

struct Interface {
  std::string name;
  Address address;
  bool up;
};

Address Copy(const sockaddr& from) {
  Address address;
  address.size = from.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  std::memcpy(&address.storage, &from, address.size);
  return address;
}

std::vector<Interface> Interfaces() {
  std::vector<Interface> interfaces;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return interfaces;
  for (const ifaddrs* next = list; next != nullptr; next = next->ifa_next) {
    const sockaddr* address = next->ifa_addr;
    if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) {
      continue;
    }
    interfaces.push_back({next->ifa_name, Copy(*address), (next->ifa_flags & IFF_RUNNING) != 0});
  }
  freeifaddrs(list);
  return interfaces;
}

std::string DefaultRouteInterface() {
  std::ifstream routes("/proc/net/route");
  for (std::string line; std::getline(routes, line);) {
    std::string name;
    std::string destination;
    std::istringstream(line) >> name >> destination;
    if (destination == "00000000") return name;
  }
  return "";
}

absl::StatusOr<std::vector<Address>> AddressesOf(const HostPort& where, int flags) {
  const auto list = core::LookUp(where, flags);
  if (!list.ok()) return list.status();
  std::vector<Address> addresses;
  for (const addrinfo* next = list->get(); next != nullptr; next = next->ai_next) {
    addresses.push_back(Copy(*next->ai_addr));
  }
  return addresses;
}

}  // namespace

HostPort Address::Numeric() const {
  char host[NI_MAXHOST] = "";
  char port[NI_MAXSERV] = "0";
  getnameinfo(raw(), size, host, sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
  return {host, std::atoi(port)};
}

bool Address::IsLoopback() const {
  const std::string host = Numeric().host;
  return host.starts_with("127.") || host == "::1" || host.starts_with("::ffff:127.");
}

bool Address::IsWildcard() const {
  const std::string host = Numeric().host;
  return host == "0.0.0.0" || host == "::";
}

bool Address::IsLocal() const {
  const std::string host = Numeric().host;
  if (host.starts_with("127.")) return true;
  const std::vector<Interface> interfaces = Interfaces();
  return std::any_of(interfaces.begin(), interfaces.end(), [&](const Interface& interface) {
    return interface.address.Numeric().host == host;
  });
}

Address LocalEndOf(const core::Fd& socket) {
  Address address;
  getsockname(socket.get(), address.raw(), &address.size);
  return address;
}

std::optional<Address> ParseNumeric(const HostPort& where) {
  const auto addresses = AddressesOf(where, AI_NUMERICHOST);
  return addresses.ok() ? std::optional(addresses->front()) : std::nullopt;
}

absl::StatusOr<std::vector<Address>> Resolve(const HostPort& where) {
  auto addresses = AddressesOf(where, 0);
  if (!addresses.ok()) return addresses;
  const auto place = [](const Address& address) {
    return std::tuple(address.IsLoopback(), address.storage.ss_family, address.Numeric().host);
  };
  std::sort(addresses->begin(), addresses->end(),
            [&](const Address& a, const Address& b) { return place(a) < place(b); });
  return addresses;
}

std::string OutwardAddress() {
  std::vector<Interface> interfaces = Interfaces();
  std::erase_if(interfaces, [](const Interface& interface) {
    return !interface.up || interface.address.IsLoopback() ||
           interface.address.Numeric().host.starts_with("fe80:");
  });
  const auto place = [preferred = DefaultRouteInterface()](const Interface& interface) {
    return std::pair(interface.name != preferred, interface.address.storage.ss_family);
  };
  const auto best =
      std::min_element(interfaces.begin(), interfaces.end(),
                       [&](const Interface& a, const Interface& b) { return place(a) < place(b); });
  return best == interfaces.end() ? "127.0.0.1" : best->address.Numeric().host;
}

absl::StatusOr<core::Fd> Listen(const Address& address) {
  constexpr int kBacklog = 32'768;  // A whole job may connect at once. The kernel may cut it.
  constexpr int kOn = 1;
  core::Fd listener(
      socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int fd = listener.get();
  constexpr int kOff = 0;  // "::" takes IPv4 too, whatever the machine's default.
  if (listener && address.storage.ss_family == AF_INET6)
    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &kOff, sizeof kOff);
  if (listener && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &kOn, sizeof kOn) == 0 &&
      bind(fd, address.raw(), address.size) == 0 && listen(fd, kBacklog) == 0) {
    return listener;
  }
  const int error = errno;
  return absl::Status(error == EADDRINUSE ? absl::StatusCode::kAlreadyExists
                                          : absl::StatusCode::kFailedPrecondition,
                      absl::StrCat("cannot listen on ", address.Numeric().ToString(), ": ",
                                   core::ErrorText(error)));
}

}  // namespace muster::http
