// Joins a job, and prints this node's rank.
//
//   rendezvous --master etcd://localhost:2379 --job demo --nnodes 4 [--name node0]
#include <iostream>
#include <map>
#include <string>

#include "muster/connect.h"
#include "muster/master.h"

namespace {

absl::Status Join(std::map<std::string, std::string> flags) {
  const auto store = muster::Connect(flags["--master"]);
  if (!store.ok()) return store.status();
  const auto size = muster::ParseJobSize(flags["--nnodes"]);
  if (!size.ok()) return size.status();
  auto master = muster::Master::Create(*store, {.job = flags["--job"],
                                                .name = flags["--name"],
                                                .min_peers = size->min_peers,
                                                .max_peers = size->max_peers});
  if (!master.ok()) return master.status();

  // This waits for the other nodes, through any outage of the store.
  const auto round = master->SyncPeers({.call = {.timeout = std::chrono::minutes(10)}});
  if (!round.ok()) return round.status();
  std::cout << "rank " << round->rank << " of " << round->size << std::endl;
  return master->Leave();
}

}  // namespace

int main(int argc, char** argv) {
  std::map<std::string, std::string> flags;
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    const std::size_t equals = word.find('=');
    if (equals != std::string::npos) {
      flags[word.substr(0, equals)] = word.substr(equals + 1);
    } else if (++i < argc) {
      flags[word] = argv[i];
    }
  }
  if (!flags.contains("--master") || !flags.contains("--job") || !flags.contains("--nnodes") ||
      flags.size() != 3 + flags.count("--name")) {
    std::cerr << "usage: rendezvous --master URL --job ID --nnodes N [--name NAME]\n";
    return 2;
  }
  const absl::Status status = Join(flags);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
