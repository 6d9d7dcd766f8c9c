#include "support/port.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <fstream>
#include <random>
#include <stdexcept>

#include "support/socket.h"

namespace muster::test {
namespace {

// An abstract socket name is exclusive, as wide in scope as a port, and freed when its owner dies.
Descriptor Reserve(int port) {
  Descriptor fd(CheckCall(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  const std::string name = "muster-test-port-" + std::to_string(port);
  name.copy(&address.sun_path[1], name.size());
  const bool bound = bind(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0;
  return bound ? std::move(fd) : Descriptor();
}

}  // namespace

Port::Port() {
  int first_ephemeral = 32768, last_ephemeral = 60999;
  std::ifstream("/proc/sys/net/ipv4/ip_local_port_range") >> first_ephemeral >> last_ephemeral;

  std::random_device random;
  std::uniform_int_distribution<int> candidates(10000, 65535);
  constexpr int kTries = 2000;
  for (int tries = 0; tries < kTries; ++tries) {
    number_ = candidates(random);
    // Some machines declare every port ephemeral; then one of those has to do.
    const bool ephemeral = number_ >= first_ephemeral && number_ <= last_ephemeral;
    if (ephemeral && tries < kTries / 2) continue;
    reservation_ = Reserve(number_);
    if (reservation_ && TryListen(number_)) return;
  }
  throw std::runtime_error("no free loopback port");
}

}  // namespace muster::test
