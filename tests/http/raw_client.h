// A client that sends exactly the bytes it is given.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <string>

#include "support/eventually.h"
#include "support/socket.h"

namespace muster::test {

inline std::string AddressOf(const std::string& url) { return url.substr(url.find("//") + 2); }

class RawClient {
 public:
  explicit RawClient(const std::string& url) : socket_(StartConnecting(AddressOf(url))) {
    Wait(POLLOUT);
    CheckCall(fcntl(socket_.get(), F_SETFL, 0), "fcntl");
  }

  void Send(const std::string& bytes, int flags = 0) const {
    send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | flags);
  }

  // Exactly that many bytes, or what came before the end.
  std::string Read(std::size_t size) const {
    std::string bytes(size, '\0');
    const ssize_t got = Wait(POLLIN) ? recv(socket_.get(), bytes.data(), size, MSG_WAITALL) : 0;
    return bytes.substr(0, got < 0 ? 0 : got);
  }

  bool HasInput() const { return Wait(POLLIN); }

  // What arrives up to `end` or, without one, until the server closes the connection.
  std::string Read(const std::string& end = "") const {
    std::string all;
    char buffer[4096];
    while ((end.empty() || !all.ends_with(end)) && Wait(POLLIN)) {
      const ssize_t bytes = recv(socket_.get(), buffer, sizeof buffer, 0);
      if (bytes <= 0) return all;
      all.append(buffer, bytes);
    }
    return end.empty() ? "timed out" : all;
  }

 private:
  bool Wait(short events) const {
    pollfd wanted{.fd = socket_.get(), .events = events, .revents = 0};
    return poll(&wanted, 1, kPatience.count()) == 1;
  }

  Descriptor socket_;
};

inline std::string Exchange(const std::string& url, const std::string& bytes) {
  const RawClient client(url);
  client.Send(bytes);
  return client.Read();
}

// "<code> <body>" for a request such as "GET /a".
inline std::string Ask(const std::string& url, const std::string& request,
                       const std::string& body = "", const std::string& fields = "") {
  const std::string reply = Exchange(url, request + " HTTP/1.0\r\n" + fields + "Content-Length: " +
                                              std::to_string(body.size()) + "\r\n\r\n" + body);
  return reply.substr(9, 4) + reply.substr(reply.find("\r\n\r\n") + 4);
}

}  // namespace muster::test
