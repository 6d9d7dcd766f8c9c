#include "host_name.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <map>
#include <mutex>
#include <stdexcept>
#include <string_view>

#include "support/eventually.h"

namespace muster::test {
namespace {

struct Answer {
  addrinfo info{};
  sockaddr_in address{};
};

struct Zone {
  std::mutex mutex;
  std::vector<std::string> addresses;
  std::map<const addrinfo*, std::vector<Answer>> answers;  // Not freed yet.
};

Zone& TheZone() {
  static Zone& zone = *new Zone();  // A lookup may outlive the test.
  return zone;
}

}  // namespace

HostName::HostName(const std::vector<std::string>& targets) { MoveTo(targets); }
HostName::~HostName() {
  const std::lock_guard lock(TheZone().mutex);
  TheZone().addresses.clear();
}

void HostName::MoveTo(const std::vector<std::string>& targets) {
  relays_.clear();
  std::vector<std::string> addresses;
  for (const std::string& target : targets) {
    addresses.push_back("127.0.0." + std::to_string(++last_address_));
    relays_.emplace_back(target, addresses.back(), port_.number());
  }
  const std::lock_guard lock(TheZone().mutex);
  TheZone().addresses = addresses;
}

int HostName::TargetInUse() const {
  std::vector<int> used;
  const auto one_is = [&] {
    used.clear();
    int index = 0;
    for (const Relay& relay : relays_) {
      if (relay.stats().open_sockets > 0) used.push_back(index);
      ++index;
    }
    return used.size() == 1;
  };
  if (!Eventually(one_is)) throw std::runtime_error("not exactly one address is in use");
  return used.front();
}

// The linker's --wrap sends this program's lookups here.
int RealLookUp(const char*, const char*, const addrinfo*, addrinfo**) asm("__real_getaddrinfo");
int LookUp(const char*, const char*, const addrinfo*, addrinfo**) asm("__wrap_getaddrinfo");
void RealFree(addrinfo*) asm("__real_freeaddrinfo");
void Free(addrinfo*) asm("__wrap_freeaddrinfo");

int LookUp(const char* host, const char* port, const addrinfo* hints, addrinfo** found) {
  if (host == nullptr || std::string_view(host) != "etcd.test") {
    return RealLookUp(host, port, hints, found);
  }
  const std::lock_guard lock(TheZone().mutex);
  std::vector<Answer> answers(TheZone().addresses.size());
  if (answers.empty()) return EAI_NONAME;
  for (std::size_t i = 0; i < answers.size(); ++i) {
    auto& [info, address] = answers[i];
    address.sin_family = AF_INET;
    address.sin_port = htons(std::stoi(port));
    address.sin_addr.s_addr = inet_addr(TheZone().addresses[i].c_str());
    info.ai_family = AF_INET;
    info.ai_socktype = SOCK_STREAM;
    info.ai_addr = reinterpret_cast<sockaddr*>(&address);
    info.ai_addrlen = sizeof address;
    if (i > 0) answers[i - 1].info.ai_next = &info;
  }
  *found = &answers.front().info;
  TheZone().answers[*found] = std::move(answers);
  return 0;
}

void Free(addrinfo* found) {
  const std::lock_guard lock(TheZone().mutex);
  if (TheZone().answers.erase(found) == 0) RealFree(found);
}

}  // namespace muster::test
