#pragma once

#include <string>

#include "support/descriptor.h"

namespace muster::test {

// A free loopback port that nothing listens on. While this lives, no other test process is given
// the port and the kernel does not use it for outgoing connections, so a server can come and go.
class Port {
 public:
  Port();

  int number() const { return number_; }
  std::string address() const { return "127.0.0.1:" + std::to_string(number_); }

 private:
  int number_ = 0;
  Descriptor reservation_;
};

}  // namespace muster::test
