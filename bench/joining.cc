// How fast a job forms, beside Paddle's loop of put, list and sleep. Nodes are threads of this
// process, on connections that are already open.
// Usage: joining MUSTER-COMMAND OUTPUT-FOLDER
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <future>
#include <latch>
#include <set>
#include <stdexcept>

#include "absl/synchronization/mutex.h"
#include "muster/connect.h"
#include "muster/log.h"
#include "muster/master.h"
#include "report.h"
#include "support/etcd_cluster.h"
#include "support/port.h"
#include "workers/measure.h"

namespace muster::bench {
namespace {

using namespace std::chrono_literals;

constexpr int kTurns = 5;
constexpr int kBurstTurns = 15;  // Paddle's loop varies threefold from one turn to the next.
constexpr std::size_t kValueBytes = 195;

enum class Protocol { kWithRosters, kRankOnly, kPaddle };

struct Trial {
  Protocol protocol;
  int nodes;
  int connections;
  Duration spread{};  // Over which the nodes arrive.
  bool embedded = false;
  bool reused = false;  // The job id has had a run before.
  std::chrono::seconds ttl = MasterOptions().heartbeat_ttl;
};

// Values as Paddle's are: alike in form, with a random name and ports.
std::string ValueOf(int node) {
  const std::size_t hash = std::hash<std::string>()(std::to_string(node));
  const std::string ip = "10.0." + std::to_string(node / 250) + "." + std::to_string(node % 250);
  std::string value = R"({"name": ")" + std::to_string(hash % 1'000'000) +
                      R"(", "rank": -1, "replicas": 4, "dtype": "gpu", "endpoints": ")";
  for (std::size_t i = 0; value.size() < kValueBytes; ++i) {
    value += ip + ":" + std::to_string(32'768 + (hash >> (9 * i)) % 28'000) + ",";
  }
  return value.substr(0, kValueBytes);
}

int JoinAsPaddleDoes(const Store& store, const std::string& job, int node, int nodes) {
  const std::string prefix = "/" + job + "/info";
  const std::string key = prefix + "/n" + std::to_string(node) + "/-1";
  const Store patient = store.WithRetry(
      {.attempt_timeout = 10min, .total_timeout = kForever, .delivery = Delivery::kAtLeastOnce});
  patient.DeletePrefix(prefix).value();  // Each entrant clears what an earlier job left.
  for (;; std::this_thread::sleep_for(500ms)) {
    patient.Put(key, ValueOf(node)).value();
    // A transaction, so that the listing is one request as Paddle's is.
    const auto listing = patient.Commit({.then = {Op::Read(KeyRange::Prefix(prefix))}}).value();
    const std::vector<KeyValue>& peers = listing.results.at(0).kvs;
    if (std::ssize(peers) != nodes) continue;
    return static_cast<int>(
        std::find_if(peers.begin(), peers.end(), [&](auto& peer) { return peer.key == key; }) -
        peers.begin());
  }
}

// Removes costs that arise only because thousands of nodes share this process.
void ShareOneProcess() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);  // Or one node's frees would cost the next page faults.
  mallopt(M_MMAP_THRESHOLD, 1 << 24);
  // Debian's Abseil keeps one graph of all gRPC's mutexes, under one spin lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // Since Linux 6.17 a process's futexes share a table that is sized for its cores. Older kernels
  // refuse this, and need nothing.
  constexpr int kFutexHash = 78, kSetSlots = 1, kSlots = 16'384;
  prctl(kFutexHash, kSetSlots, kSlots, 0, 0);
}

class Bench {
 public:
  explicit Bench(const std::string& command)
      : server_({command, "serve", "--listen", port_.address()}) {
    if (!server_.WaitForOut("\n")) throw std::runtime_error(server_.err());
  }

  std::vector<Series> TakeTurns(const std::vector<Trial>& trials, int turns = kTurns) {
    return bench::TakeTurns(trials.size(), turns, [&](std::size_t i) { return Run(trials[i]); });
  }

 private:
  Figures Run(const Trial& trial) {
    const std::string job = "job" + std::to_string(++jobs_);
    std::vector<Store> stores;
    for (int i = 0; i < trial.connections; ++i) {
      stores.push_back(Connect(trial.embedded ? "http://" + port_.address() : etcd_.url()).value());
      stores.back().Get("connect").value();
    }
    if (trial.reused) {
      Master earlier = Master::Create(stores.front(), {.job = job}).value();
      earlier.Finish(earlier.SyncPeers().value()).value();
      earlier.Leave().IgnoreError();
    }
    const auto count = static_cast<std::size_t>(trial.nodes);
    std::vector<std::optional<Master>> masters(count);
    std::vector<int> ranks(count);
    std::vector<Clock::time_point> arrived(count), ranked(count);
    std::latch ready(trial.nodes), done(trial.nodes);
    // Not latches, whose waiters spin first.
    std::promise<void> go, leave;
    const std::shared_future<void> going = go.get_future(), leaving = leave.get_future();
    std::vector<std::jthread> threads;
    for (int node = 0; node < trial.nodes; ++node) {
      threads.emplace_back([&, going, leaving, node, i = threads.size()] {
        const Store& store = stores[i % stores.size()];
        ready.count_down();
        going.wait();
        std::this_thread::sleep_for(trial.spread * node / trial.nodes);
        arrived[i] = Clock::now();
        if (trial.protocol == Protocol::kPaddle) {
          ranks[i] = JoinAsPaddleDoes(store, job, node, trial.nodes);
        } else {
          const MasterOptions options{.job = job,
                                      .name = "n" + std::to_string(node),
                                      .min_peers = trial.nodes,
                                      .heartbeat_ttl = trial.ttl};
          masters[i] = Master::Create(store, options).value();
          // No node here joins twice, so one that lost its lease would wait for ever.
          const SyncOptions sync{.value = ValueOf(node),
                                 .rank_only = trial.protocol == Protocol::kRankOnly,
                                 .call = {.timeout = 5min}};
          ranks[i] = masters[i]->SyncPeers(sync).value().rank;
        }
        ranked[i] = Clock::now();
        done.count_down();
        leaving.wait();
      });
    }
    ready.wait();
    const Figures before = Traffic();
    const auto start = Clock::now();
    go.set_value();
    done.wait();
    Figures figures = Traffic();
    leave.set_value();
    threads.clear();
    const std::set distinct(ranks.begin(), ranks.end());
    if (distinct.size() != count || *distinct.begin() != 0 ||
        *distinct.rbegin() != trial.nodes - 1) {
      throw std::runtime_error("bad ranks");
    }
    figures["mb"] -= before.at("mb");
    figures["requests"] = (figures["requests"] - before.at("requests")) / trial.nodes;
    // When all come at once, threads that wait for a core have arrived all the same.
    const auto last =
        trial.spread > 0ms ? *std::max_element(arrived.begin(), arrived.end()) : start;
    figures["ms"] = std::chrono::duration<double, std::milli>(
                        *std::max_element(ranked.begin(), ranked.end()) - last)
                        .count();
    // Or this job's leases would expire during the next.
    if (trial.protocol != Protocol::kPaddle) EndJob(stores.front(), job, masters);
    return figures;
  }

  static void EndJob(const Store& store, const std::string& job,
                     std::vector<std::optional<Master>>& masters) {
    constexpr std::size_t kAtOnce = 32;
    StopJob(store, job).IgnoreError();
    std::vector<std::jthread> threads;
    threads.reserve(kAtOnce);
    for (std::size_t first = 0; first < kAtOnce; ++first) {
      threads.emplace_back([&masters, first] {
        for (std::size_t i = first; i < masters.size(); i += kAtOnce) {
          if (auto& master = masters[i]) master->Leave().IgnoreError();
        }
      });
    }
  }

  Figures Traffic() const {
    return {{"mb", etcd_.Metric("etcd_network_client_grpc_sent_bytes_total") / 1e6},
            {"requests", etcd_.Metric("grpc_server_msg_received_total")}};
  }

  test::EtcdCluster etcd_{{.election_timeout = 1s}};
  test::Port port_;
  test::Process server_;
  int jobs_ = 0;
};

}  // namespace
}  // namespace muster::bench

int main(int argc, char** argv) {
  using namespace muster::bench;
  using enum Protocol;
  const std::vector<std::string> args(argv + 1, argv + argc);
  ShareOneProcess();
  muster::SetLogLevel(muster::LogLevel::kError);  // A large job makes etcd ask for retries.
  Bench bench(args.at(0));
  const auto embedded = [](Trial trial) {
    trial.embedded = true;
    return trial;
  };
  const auto row = [](const char* label, const Series& etcd, const Series* master = nullptr) {
    PrintRow({label, etcd["ms"].ToString(), Number(etcd["requests"].Median()),
              Number(etcd["mb"].Median()), master != nullptr ? (*master)["ms"].ToString() : ""});
  };
  PrintRow(
      {"Nodes", "On etcd, ms", "Requests a node", "MB from etcd", "On the embedded master, ms"},
      /*header=*/true);

  const Trial full{kWithRosters, 1'024, 1'024};
  const Trial again{.protocol = kWithRosters, .nodes = 1'024, .connections = 1'024, .reused = true};
  const auto burst = bench.TakeTurns(
      {full, {kPaddle, 1'024, 1'024}, embedded(full), again, embedded(again)}, kBurstTurns);
  row("1,024 at once, with rosters", burst[0], &burst[2]);
  row("The same under a job id that has run before", burst[3], &burst[4]);
  row("1,024 at once, by Paddle's loop", burst[1]);

  const Trial slow{kWithRosters, 256, 256, 5s}, slow_ranks{kRankOnly, 256, 256, 5s};
  const auto spread = bench.TakeTurns(
      {slow, slow_ranks, {kPaddle, 256, 256, 5s}, embedded(slow), embedded(slow_ranks)});
  row("256 over 5 s, with rosters", spread[0], &spread[3]);
  row("256 over 5 s, rank only", spread[1], &spread[4]);
  row("256 over 5 s, by Paddle's loop", spread[2]);

  const Trial small{kRankOnly, 1'024, 1'024}, large{kRankOnly, 4'096, 256};
  const auto ranks = bench.TakeTurns({small, large, embedded(small), embedded(large)});
  row("1,024 at once, rank only", ranks[0], &ranks[2]);
  row("4,096 on 256 connections, rank only", ranks[1], &ranks[3]);
  // etcd renews no lease while it is over a second behind, which here can outlast the usual TTL.
  const Trial huge{.protocol = kRankOnly, .nodes = 10'000, .connections = 256, .ttl = 60s};
  const auto most = bench.TakeTurns({huge, embedded(huge)}, 3);
  row("10,000 on 256 connections, rank only, TTL 60 s", most[0], &most[1]);

  RatioTable table("Time to form a job on etcd, as a ratio to its baseline");
  table.Add("1,024 at once, with rosters, ms", burst[0]["ms"], "Paddle's loop", burst[1]["ms"]);
  table.Add("256 over 5 s, with rosters, ms", spread[0]["ms"], "Paddle's loop", spread[2]["ms"]);
  table.Add("256 over 5 s, rank only, ms", spread[1]["ms"], "Paddle's loop", spread[2]["ms"]);
  table.Add("4,096 on 256 connections, rank only, ms", ranks[1]["ms"], "1,024 on 1,024",
            ranks[0]["ms"]);
  table.WriteSvg(args.at(1) + "/joining.svg");

  PrintRow({"1,024 nodes, by etcd's own metrics", "Worst turn"}, /*header=*/true);
  const auto worst = [](const char* label, const Samples& samples) {
    PrintRow({label, Number(samples.Max())});
  };
  worst("With rosters, MB", burst[0]["mb"]);
  worst("Rank only, MB", ranks[0]["mb"]);
  worst("Rank only, requests a node", ranks[0]["requests"]);
}
