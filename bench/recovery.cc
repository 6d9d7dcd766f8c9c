// How soon a job has a new roster after a death, and what that costs a real etcd.
//
//   recovery [NODES...]     8, 256 and 1024 by default. Exits with 1 if a roster is wrong.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <future>
#include <map>
#include <string>
#include <vector>

#include "muster/connect.h"
#include "muster/master.h"
#include "support/etcd_cluster.h"

namespace muster {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Names = std::vector<std::string>;

constexpr std::chrono::seconds kTtl = 5s;
constexpr int kConnections = 16;
constexpr int kManyDeaths = 128;
const CallOptions kPatient{.timeout = 2min};
const std::string kPrefix = "/muster/v1/jobs/bench/";

struct Cost {
  double seconds = 0;
  double requests = 0;  // Without heartbeats.
  double events = 0;
  double megabytes = 0;
};

class Job {
 public:
  explicit Job(int size) : size_(size) {
    for (int i = 0; i < std::min(size, kConnections); ++i) {
      stores_.push_back(Connect(etcd_.url()).value());
    }
    for (int i = 0; i < size; ++i) {
      const std::string name = "node" + std::to_string(i);
      const MasterOptions options{.job = "bench",
                                  .name = name,
                                  .max_peers = size,
                                  .last_call = 2min,
                                  .heartbeat_ttl = kTtl};
      nodes_.emplace(name, Node{Master::Create(stores_[i % stores_.size()], options).value()});
    }
  }

  void Form() {
    Show("all arrive, rank only",
         Measure(Totals(), [](Node& node) { Sync(node, /*rank_only=*/true); }));
  }

  // The victims die just after a heartbeat, which is the worst moment.
  bool Survive(const std::string& title, const Names& victims) {
    std::vector<LeaseId> leases;
    for (const std::string& name : victims) leases.push_back(LeaseOf("m/" + name));
    const Cost before = Totals();
    for (const std::string& name : victims) nodes_.erase(name);
    for (const LeaseId lease : leases) stores_[0].RefreshLease(lease).value();
    const Cost cost = Measure(before, [](Node& node) {
      node.master.WaitForChange(node.round, kPatient).value();
      Sync(node, /*rank_only=*/false);
    });
    const bool whole = std::all_of(nodes_.begin(), nodes_.end(), [&](const auto& node) {
      return node.second.round.peers.size() == nodes_.size();
    });
    Show(title, cost);
    return whole;
  }

  Names Lowest(int count) const {
    Names names;
    for (const auto& [name, node] : nodes_) {
      if (node.round.rank < count) names.push_back(name);
    }
    return names;
  }

  std::string Coordinator() const {
    const LeaseId coordinator = LeaseOf("state-chair");
    const ListResult members = stores_[0].WithPrefix(kPrefix + "m/").GetPrefix("").value();
    const auto found = std::find_if(members.kvs.begin(), members.kvs.end(),
                                    [&](const KeyValue& kv) { return kv.lease == coordinator; });
    return members.kvs.at(found - members.kvs.begin()).key;
  }

  std::string Other() const {
    const bool last_coordinates = nodes_.rbegin()->first == Coordinator();
    return std::next(nodes_.rbegin(), last_coordinates ? 1 : 0)->first;
  }

 private:
  struct Node {
    Master master;
    Round round{};
  };

  static void Sync(Node& node, bool rank_only) {
    const std::string value = node.master.name() + ".cluster.internal:29500";
    node.round =
        node.master.SyncPeers({.value = value, .rank_only = rank_only, .call = kPatient}).value();
  }

  LeaseId LeaseOf(const std::string& key) const {
    return stores_[0].Get(kPrefix + key).value().kv.value().lease;
  }

  Cost Totals() const {
    double requests = 0;
    for (const std::string method : {"Range", "Txn", "Watch", "LeaseGrant", "LeaseRevoke"}) {
      requests += etcd_.Metric("grpc_server_msg_received_total", "grpc_method=\"" + method + '"');
    }
    return {.requests = requests,
            .events = etcd_.Metric("etcd_debugging_mvcc_events_total"),
            .megabytes = etcd_.Metric("etcd_network_client_grpc_sent_bytes_total") / 1e6};
  }

  // Until the last node has done `step`.
  Cost Measure(const Cost& before, void (*step)(Node&)) {
    const Clock::time_point start = Clock::now();
    std::vector<std::future<Clock::time_point>> ends;
    for (auto& [name, node] : nodes_) {
      ends.push_back(std::async(std::launch::async, [step, &node = node] {
        step(node);
        return Clock::now();
      }));
    }
    Clock::time_point last = start;
    for (auto& end : ends) last = std::max(last, end.get());
    const Cost after = Totals();
    return {std::chrono::duration<double>(last - start).count(), after.requests - before.requests,
            after.events - before.events, after.megabytes - before.megabytes};
  }

  void Show(const std::string& title, const Cost& cost) const {
    std::printf("| %d | %s | %.2f | %.1f | %.1f | %.2f |\n", size_, title.c_str(), cost.seconds,
                cost.requests / size_, cost.events / size_, cost.megabytes);
    std::fflush(stdout);
  }

  const int size_;
  test::EtcdCluster etcd_;
  std::vector<Store> stores_;
  std::map<std::string, Node> nodes_;
};

bool Run(int size) {
  Job job(size);
  job.Form();
  bool whole = job.Survive("one node dies", {job.Other()});
  whole &= job.Survive("rank 0 dies", job.Lowest(1));
  whole &= job.Survive("the coordinator dies", {job.Coordinator()});
  if (size >= 2 * kManyDeaths) whole &= job.Survive("ranks 0 to 127 die", job.Lowest(kManyDeaths));
  return whole;
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  std::vector<int> sizes;
  for (int i = 1; i < argc; ++i) sizes.push_back(std::atoi(argv[i]));
  if (sizes.empty()) sizes = {8, 256, 1024};
  if (*std::min_element(sizes.begin(), sizes.end()) < 4) {
    std::fputs("usage: recovery [NODES...], each 4 or more\n", stderr);
    return 2;
  }
  std::puts("\n| Nodes | Case (TTL 5 s) | Seconds | Requests a node | Events a node | MB |");
  std::puts("|---|---|---|---|---|---|");
  bool whole = true;
  for (const int size : sizes) whole &= muster::Run(size);
  return whole ? 0 : 1;
}
