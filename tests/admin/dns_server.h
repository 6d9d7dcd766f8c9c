#pragma once

#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "support/descriptor.h"

namespace muster::test {

// A DNS server on a loopback port, with SRV records only. While it lives, this program's lookups of
// such records go to it alone, and otherwise they fail.
class DnsServer {
 public:
  DnsServer();
  ~DnsServer();

  // Each target is "host:port". Replaces the name's records.
  void Set(const std::string& name, std::vector<std::string> targets);
  // Cuts this many bytes off the end of each answer.
  void Truncate(std::size_t bytes);

 private:
  std::string Answer(const std::string& query);

  Descriptor socket_;
  std::mutex mutex_;
  std::map<std::string, std::vector<std::string>> records_;
  std::size_t cut_ = 0;
  std::jthread thread_;
};

}  // namespace muster::test
