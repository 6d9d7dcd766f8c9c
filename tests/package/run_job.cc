// run_job COMMAND...
//
// Runs three nodes, each as `COMMAND... URL NAME`, on an etcd that is killed and restarted while
// two of them wait. Exits with 0 if each prints its rank and what all three wrote.
#include <deque>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/etcd_cluster.h"

namespace muster::test {
namespace {

void RunJob(const std::vector<std::string>& command) {
  EtcdCluster etcd;
  std::deque<Process> nodes;
  const auto start = [&](const std::string& name) {
    std::vector<std::string> argv = command;
    argv.insert(argv.end(), {etcd.url(), name});
    nodes.emplace_back(argv);
  };
  const auto fail = [&](std::string why) {
    for (const Process& node : nodes) why += "\n--- a node said:\n" + node.out() + node.err();
    throw std::runtime_error(why);
  };

  start("a");
  start("b");
  const bool joined = Eventually([&] {
    if (!nodes[0].Running() || !nodes[1].Running()) fail("a node ended before the job formed");
    const std::string keys = etcd.Etcdctl({"get", "--prefix", "--keys-only", "/muster/"}).out;
    return keys.find("/m/a\n") != std::string::npos && keys.find("/m/b\n") != std::string::npos;
  });
  if (!joined) fail("the first two nodes did not join");
  etcd.Restart();
  start("c");

  for (std::size_t rank = 0; rank < nodes.size(); ++rank) {
    const std::string expected = "rank " + std::to_string(rank) + " of 3, with a b c\n";
    if (nodes[rank].Wait() != 0) fail("a node failed");
    if (nodes[rank].out() != expected) fail("expected " + expected);
    std::cout << expected;
  }
}

}  // namespace
}  // namespace muster::test

int main(int argc, char** argv) {
  try {
    muster::test::RunJob({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
