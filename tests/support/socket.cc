#include "support/socket.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <memory>

namespace muster::test {
namespace {

Descriptor NewSocket() {
  return Descriptor(
      CheckCall(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"));
}

bool Ready(const Descriptor& fd, short events) {
  pollfd entry{fd.get(), events, 0};
  return poll(&entry, 1, 2000) > 0;
}

}  // namespace

Descriptor TryListen(int port, const std::string& host) {
  Descriptor fd = NewSocket();
  const int on = 1;
  setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr.s_addr = inet_addr(host.c_str());
  const bool listening =
      bind(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 &&
      listen(fd.get(), SOMAXCONN) == 0;
  return listening ? std::move(fd) : Descriptor();
}

Descriptor StartConnecting(const std::string& endpoint) {
  const std::size_t colon = endpoint.rfind(':');
  addrinfo hints{};
  hints.ai_family = AF_INET;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(endpoint.substr(0, colon).c_str(), endpoint.substr(colon + 1).c_str(), &hints,
                  &found) != 0) {
    return {};
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  Descriptor fd = NewSocket();
  const bool begun =
      connect(fd.get(), found->ai_addr, found->ai_addrlen) == 0 || errno == EINPROGRESS;
  return begun ? std::move(fd) : Descriptor();
}

std::optional<std::string> HttpGet(const std::string& endpoint, const std::string& path) {
  const Descriptor fd = StartConnecting(endpoint);
  const std::string request = "GET " + path + " HTTP/1.0\r\n\r\n";
  if (!fd || !Ready(fd, POLLOUT) ||
      send(fd.get(), request.data(), request.size(), MSG_NOSIGNAL) < 0) {
    return std::nullopt;
  }
  std::string reply;
  std::array<char, 65536> buffer;
  for (;;) {
    const ssize_t size = Ready(fd, POLLIN) ? recv(fd.get(), buffer.data(), buffer.size(), 0) : -1;
    if (size < 0) return std::nullopt;
    if (size == 0) break;
    reply.append(buffer.data(), size);
  }
  const std::size_t body = reply.find("\r\n\r\n");
  if (body == std::string::npos || reply.find(" 200 ") != reply.find(' ')) return std::nullopt;
  return reply.substr(body + 4);
}

}  // namespace muster::test
