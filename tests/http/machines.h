// Masters in other processes, and networks of a test's own.
#pragma once

#include <gtest/gtest.h>

#include <string>

#include "cli/muster_command.h"

namespace muster::test {

// Of a `muster serve`, once it listens.
inline std::string UrlOf(const Process& server) {
  EXPECT_TRUE(server.WaitForOut("\n")) << server.err();
  return server.out().substr(0, server.out().find('\n'));
}

inline bool CanMakeNetworks() {
  return Run({"unshare", "--map-root-user", "--net", "true"}).exit_code == 0;
}

// Runs a script, in which $0 is the command, where not even loopback works.
inline RunResult WithoutNetwork(const std::string& script) {
  return Run({"unshare", "--map-root-user", "--net", "bash", "-ec", script, MUSTER_CLI_PATH});
}

// The same on a machine that has loopback and 10.9.8.7, and is connected to nothing.
inline RunResult InOwnNetwork(const std::string& script) {
  return WithoutNetwork(
      "PATH=$PATH:/usr/sbin; ip link set lo up; ip address add 10.9.8.7/32 dev lo\n" + script);
}

}  // namespace muster::test
