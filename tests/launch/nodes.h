// Runs `muster run` with shell lines as workers.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "processes.h"
#include "support/process.h"

namespace muster::test {

class NodesTest : public testing::Test {
 protected:
  using Words = std::vector<std::string>;

  // Workers start in the test's folder. They can call `await FILE`, and `hold`, which writes the
  // worker's pid to pid.<generation>.<rank> and waits for the file "go".
  Words Command(const std::string& flags, const std::string& worker) const {
    Words argv = absl::StrSplit(flags, ' ', absl::SkipEmpty());
    argv.insert(argv.begin(), {MUSTER_CLI_PATH, "run"});
    argv.insert(argv.end(),
                {"--", "sh", "-c",
                 "cd " + dir_.path() +
                     "; G=$MUSTER_GENERATION; await() { until [ -e $1 ]; do sleep 0.02; done; }; "
                     "hold() { echo $$ > pid.$G.$RANK; await go; }; " +
                     worker});
    return argv;
  }
  Process& Start(const Words& argv) {
    return *nodes_.emplace_back(
        std::make_unique<Process>(argv, ProcessOptions{.env = {{"TMPDIR", dir_.path()}}}));
  }
  Process& Start(const std::string& flags, const std::string& worker) {
    return Start(Command(flags, worker));
  }
  // The launcher, as "$@" in a shell line.
  Process& StartIn(const std::string& line, Words argv) {
    argv.insert(argv.begin(), {"bash", "-c", "set -o pipefail; " + line, "bash"});
    return Start(argv);
  }

  int Holder(int generation, int rank) const {
    return AwaitPid(dir_ / ("pid." + std::to_string(generation) + "." + std::to_string(rank)));
  }
  void Touch(const char* name) const { dir_.Write(name, ""); }
  static Words Lines(const std::string& text) {
    return absl::StrSplit(text, '\n', absl::SkipEmpty());
  }
  static bool Ends(int pid) {
    return Eventually([&] { return !IsAlive(pid); });
  }

  void TearDown() override {
    if (!HasFailure()) return;
    for (const auto& node : nodes_) std::cerr << "--- stderr:\n" << node->err().substr(0, 3'000);
  }

  TempDir dir_;
  std::vector<std::unique_ptr<Process>> nodes_;
};

}  // namespace muster::test
