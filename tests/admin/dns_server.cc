#include "dns_server.h"

#include <arpa/inet.h>
#include <resolv.h>
#include <sys/socket.h>

#include <atomic>
#include <sstream>

namespace muster::test {
namespace {

constexpr std::size_t kHeaderBytes = 12;

std::atomic<in_port_t> dns_port{0};

sockaddr_in Loopback(in_port_t port) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = port;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  return address;
}

std::string Short(std::size_t number) {
  return {static_cast<char>(number >> 8), static_cast<char>(number)};
}

std::string Labels(const std::string& name) {
  std::string bytes;
  std::istringstream labels(name);
  for (std::string label; std::getline(labels, label, '.');) {
    bytes += static_cast<char>(label.size()) + label;
  }
  return bytes + '\0';
}

}  // namespace

DnsServer::DnsServer()
    : socket_(CheckCall(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket")) {
  sockaddr_in own = Loopback(0);
  socklen_t size = sizeof own;
  CheckCall(bind(socket_.get(), reinterpret_cast<sockaddr*>(&own), size), "bind");
  CheckCall(getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&own), &size), "getsockname");
  dns_port = own.sin_port;
  thread_ = std::jthread([this] {
    for (;;) {
      std::string query(512, '\0');
      sockaddr asker{};
      socklen_t length = sizeof asker;
      const ssize_t got = recvfrom(socket_.get(), query.data(), query.size(), 0, &asker, &length);
      if (got <= 0) return;
      const std::string answer = Answer(query);
      sendto(socket_.get(), answer.data(), answer.size(), MSG_NOSIGNAL, &asker, length);
    }
  });
}

DnsServer::~DnsServer() {
  dns_port = 0;
  shutdown(socket_.get(), SHUT_RDWR);
}

void DnsServer::Set(const std::string& name, std::vector<std::string> targets) {
  const std::lock_guard lock(mutex_);
  records_[Labels(name)] = std::move(targets);
}

void DnsServer::Truncate(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  cut_ = bytes;
}

std::string DnsServer::Answer(const std::string& query) {
  const std::lock_guard lock(mutex_);
  const std::string name =
      query.substr(kHeaderBytes, query.find('\0', kHeaderBytes) + 1 - kHeaderBytes);
  const std::vector<std::string>& targets = records_[name];
  const std::size_t flags = targets.empty() ? 0x8583 : 0x8580;  // "No such name", or "no error".
  std::string answer = query.substr(0, 2) + Short(flags) + Short(1) + Short(targets.size()) +
                       Short(0) + Short(0) + query.substr(kHeaderBytes, name.size() + 4);
  for (const std::string& target : targets) {
    const std::size_t colon = target.rfind(':');
    const std::string data = Short(0) + Short(0) + Short(std::stoul(target.substr(colon + 1))) +
                             Labels(target.substr(0, colon));
    answer += Short(0xc000 | kHeaderBytes) + Short(ns_t_srv) + Short(ns_c_in) + Short(0) +
              Short(0) + Short(data.size()) + data;
  }
  return answer.substr(0, answer.size() - (targets.empty() ? 0 : cut_));
}

// The linker's --wrap sends this program's set-up of a resolver here.
int RealSetUp(res_state) asm("__real___res_ninit");
int SetUpResolver(res_state) asm("__wrap___res_ninit");

int SetUpResolver(res_state resolver) {
  const in_port_t port = dns_port;
  if (port == 0 || RealSetUp(resolver) != 0) return -1;
  resolver->nscount = 1;
  resolver->nsaddr_list[0] = Loopback(port);
  return 0;
}

}  // namespace muster::test
