// Real launchers, whose workers lend their sockets to the test.
#pragma once

#include <cstdlib>
#include <string>

#include "../launch/job_nodes.h"
#include "muster/worker.h"

namespace muster::test {

class WorkersTest : public JobNodesTest {
 protected:
  static constexpr const char* kLend = "ln -s $MUSTER_SOCKET socket.$G.$RANK; ";

  // Its workers do nothing, and outlast their round.
  Process& Node(const std::string& name, const std::string& flags) {
    return Join(name, flags, std::string("trap '' TERM; ") + kLend + "exec sleep 100");
  }

  std::string SocketOf(int rank, int generation = 1) const {
    std::string path = dir_ / ("socket." + std::to_string(generation) + "." + std::to_string(rank));
    EXPECT_TRUE(Eventually([&] { return access(path.c_str(), F_OK) == 0; }));
    return path;
  }

  Worker Attach(int rank, int generation = 1) const {
    setenv("MUSTER_SOCKET", SocketOf(rank, generation).c_str(), 1);
    return Worker::Attach().value();
  }
};

}  // namespace muster::test
