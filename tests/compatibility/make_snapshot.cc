// Prints a snapshot of what this version stores. When a release stores something new, add it here
// and keep the output in a file named after that release.
#include <cstdlib>
#include <future>
#include <iostream>
#include <list>
#include <stdexcept>
#include <thread>

#include "compatibility/snapshot.h"
#include "muster/connect.h"
#include "muster/election.h"
#include "muster/lock.h"
#include "muster/master.h"
#include "muster/parameter_servers.h"
#include "muster/registry.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;

void Require(bool holds) {
  if (!holds) throw std::runtime_error("the scene did not come about");
}

// For what is still at work, or waiting, when the snapshot is taken.
template <class T>
T& Keep(T object) {
  static auto* const kept = new std::list<T>();
  return kept->emplace_back(std::move(object));
}

void LeaveWaiting(std::function<void()> call) { std::thread(std::move(call)).detach(); }

void AwaitKeys(const Store& store, const std::string& prefix, int count) {
  Require(Eventually([&] { return store.List(KeyRange::Prefix(prefix))->count == count; }));
}

struct Job {
  Master& Add(const std::string& name) {
    options.name = name;
    return *nodes.emplace_back(&Keep(Master::Create(store, options).value()));
  }

  void OnEachNode(const std::function<void(Master&, Round&)>& call) {
    rounds.resize(nodes.size());
    std::vector<std::jthread> threads;
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      threads.emplace_back([&, i] { call(*nodes[i], rounds[i]); });
    }
  }

  void Sync() {
    OnEachNode([](Master& node, Round& round) {
      round = node.SyncPeers({.value = node.name() + ":29500"}).value();
    });
  }

  Store store;
  MasterOptions options;
  std::vector<Master*> nodes{};
  std::vector<Round> rounds{};
};

void RunningJob(const Store& store) {
  Job job{store, {.job = "train/7", .min_peers = 2, .max_peers = 3, .max_restarts = 5}};
  for (const char* name : {"n7", "n66", "\xc3\xa9 1"}) job.Add(name);
  job.Sync();
  const WorkerFailure failure{.rank = 5, .exit_code = 139, .signal = 11, .stderr_tail = "boom\n"};
  Require(job.nodes[1]->ReportFailure(job.rounds[1], failure).ok());
  job.Sync();
  job.nodes.pop_back();
  Master& again = job.Add("\xc3\xa9 1");
  auto replacement = std::async([&] { return again.SyncPeers({.value = "again:29500"}); });
  job.nodes.pop_back();
  job.nodes[0]->WaitForChange(job.rounds[0]).value();
  job.Sync();
  job.nodes.push_back(&again);
  job.rounds.push_back(replacement.get().value());

  Require(job.nodes[0]->Set(job.rounds[0], "nccl/id", std::string("\0\xff id", 5)).ok());
  Require(job.nodes[0]->SetStatus(job.rounds[0], JobState::kRunning, "epoch 12").ok());
  job.OnEachNode([](Master& node, const Round& round) {
    Require(node.Barrier(round, "ready").ok());
    node.AllGather(round, "loss/1", "from " + std::to_string(round.rank)).value();
    if (round.rank > 0) node.AllGather(round, "half", "early", {.timeout = 200ms}).IgnoreError();
  });
  again.Finish(job.rounds[2], {.timeout = 200ms}).IgnoreError();

  LeaveWaiting(
      [&spare = job.Add("spare")] { spare.SyncPeers({.value = "spare:1"}).IgnoreError(); });
  AwaitKeys(store, "/muster/v1/jobs/train%2F7/m/", 4);
  job.options.max_peers = 9;
  Require(absl::IsInvalidArgument(job.Add("refused").SyncPeers().status()));
}

void FailedJob(const Store& store) {
  Job job{store, {.job = "failed", .min_peers = 2, .max_restarts = 1}};
  job.Add("a");
  job.Add("b");
  for (const int node : {1, 0}) {
    job.Sync();
    const WorkerFailure failure{.rank = node, .exit_code = 7 + node, .stderr_tail = "no memory"};
    Require(job.nodes[node]->ReportFailure(job.rounds[node], failure).ok());
  }
  job.OnEachNode([](Master& node, Round&) { Require(IsJobEnded(node.SyncPeers().status())); });
}

void CompletedJob(const Store& store) {
  Job job{store, {.job = "completed"}};
  Master& node = job.Add("a");
  job.Sync();
  Require(RestartJob(store, "completed", "new data").ok());
  job.Sync();
  node.Finish(job.rounds[0]).value();
  Require(node.Leave().ok());
}

void FormingJob(const Store& store) {
  Job job{store, {.job = "forming", .min_peers = 4, .order = RankOrder::kAddress}};
  const auto arrive = [&](const char* name, const char* address, std::optional<int> rank) {
    job.options.address = address;
    LeaveWaiting([&node = job.Add(name), address, rank] {
      node.SyncPeers({.value = address, .rank = rank}).IgnoreError();
    });
    AwaitKeys(store, "/muster/v1/jobs/forming/m/", static_cast<int>(job.nodes.size()));
    AwaitKeys(store, "/muster/v1/jobs/forming/attendance", 1);
  };
  arrive("chair", "10.0.0.1", std::nullopt);
  arrive("asks", "10.0.0.200", 0);
  arrive("sorted", "10.0.0.10", std::nullopt);
}

void Recipes(const Store& store) {
  const Registry registry = Registry::Create(store.WithDirectory(), "api").value();
  Keep(registry.Register("node1:8000", {.id = "a"}).value());
  Keep(registry.Register("[::1]:8001").value());

  store.Put("/ps_desired", "2").value();
  for (const char* address : {"ps0:7164", "ps1:7164"}) {
    Keep(ParameterServers(store).Claim(address).value());
  }

  const Lock lock = Lock::Create(store, "compaction").value();
  Keep(lock.Acquire().value());
  LeaveWaiting([lock] { lock.Acquire().IgnoreError(); });
  AwaitKeys(store, "compaction/", 2);

  const Election election = Election::Create(store, "chief").value();
  Require(Keep(election.Campaign("node1:1").value()).Proclaim("node1:2").ok());
  LeaveWaiting([election] { election.Campaign("node2:1").IgnoreError(); });
  AwaitKeys(store, "chief/", 2);
}

}  // namespace
}  // namespace muster::test

int main() {
  using namespace muster::test;
  const EtcdCluster etcd;
  const muster::Store store = muster::Connect(etcd.url()).value();
  for (const auto scene : {RunningJob, FailedJob, CompletedJob, FormingJob, Recipes}) scene(store);
  std::cout << TakeSnapshot(etcd) << std::flush;
  std::_Exit(0);  // Calls are still waiting.
}
