// Masters in other processes, and networks of a test's own.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "base/shell.h"
#include "cli/muster_command.h"
#include "support/temp_dir.h"

namespace muster::test {

// Of a `muster serve`, once it listens.
inline std::string UrlOf(const Process& server) {
  EXPECT_TRUE(server.WaitForOut("\n")) << server.err();
  return server.out().substr(0, server.out().find('\n'));
}

// The command that a first node has printed for the others.
inline std::string JoinCommandOf(const Process& first) {
  const std::string said = first.err();
  const std::size_t start = said.find(MUSTER_CLI_PATH);
  return said.substr(start, said.find('\n', start) - start);
}

inline bool CanMakeNetworks() {
  return Run({"unshare", "--map-root-user", "--net", "true"}).exit_code == 0;
}

// Runs a script, in which $0 is the command, where not even loopback works.
inline RunResult WithoutNetwork(const std::string& script) {
  const TempDir home;
  return Run({"unshare", "--map-root-user", "--net", "bash", "-ec", script, MUSTER_CLI_PATH},
             {.env = {{"HOME", home.path()}}});
}

// The same on a machine that has loopback and 10.9.8.7, and is connected to nothing.
inline RunResult InOwnNetwork(const std::string& script) {
  return WithoutNetwork(
      "PATH=$PATH:/usr/sbin; ip link set lo up; ip address add 10.9.8.7/32 dev lo\n" + script);
}

// Runs the current test again on such a machine, and returns true. There it returns false.
inline bool RanInOwnNetwork() {
  if (std::getenv("MUSTER_TEST_IN_OWN_NETWORK") != nullptr) return false;
  [] {
    if (!CanMakeNetworks()) GTEST_SKIP() << "this user may not make network namespaces";
    const auto& test = *::testing::UnitTest::GetInstance()->current_test_info();
    const RunResult result =
        InOwnNetwork("MUSTER_TEST_IN_OWN_NETWORK=1 exec " +
                     core::ShellWord(std::filesystem::read_symlink("/proc/self/exe").string()) +
                     " --gtest_filter=" + test.test_suite_name() + "." + test.name());
    EXPECT_TRUE(result.exit_code == 0 && result.out.find("[       OK ]") != std::string::npos)
        << result;
  }();
  return true;
}

}  // namespace muster::test
