// The client beside bare gRPC stubs and Go's clientv3, taking turns on one etcd member.
// Usage: client GO-WORKER OUTPUT-FOLDER
#include <sstream>
#include <stdexcept>

#include "muster/etcd_client.h"
#include "report.h"
#include "support/etcd_cluster.h"

namespace muster::bench {
namespace {

constexpr int kTurns = 7;

Figures Parse(const std::string& output) {
  std::istringstream lines(output);
  Figures figures;
  for (std::string name; lines >> name;) lines >> figures[name];
  return figures;
}

struct Candidate {
  std::string program;
  std::string work;
  int count;
};

class Bench {
 public:
  explicit Bench(std::string go_worker) : go_(std::move(go_worker)) {}

  void Ratios(const std::string& folder) {
    RatioTable table("The client, as a ratio to its baseline");
    Fill("/calls/", 64);
    const auto one = TakeTurns({{kMuster, "get", 1},
                                {kStubs, "get", 1},
                                {kMuster, "put", 1},
                                {kStubs, "put", 1},
                                {kMuster, "put-once", 1}});
    const auto beside_stubs = [&](const char* work, std::size_t ours, std::size_t theirs,
                                  const char* figure, double limit) {
      table.Add(work, one[ours][figure], "stubs", one[theirs][figure], {true, limit});
    };
    beside_stubs("Sequential get, p50 µs", 0, 1, "p50_us", 1.1);
    beside_stubs("Sequential get, CPU µs", 0, 1, "cpu_us", 1.1);
    beside_stubs("Sequential at-least-once put, p50 µs", 2, 3, "p50_us", 1.1);
    beside_stubs("Sequential at-least-once put, CPU µs", 2, 3, "cpu_us", 1.1);
    beside_stubs("Sequential exactly-once put, p50 µs", 4, 3, "p50_us", 1.35);

    const auto many = TakeTurns({{kMuster, "get", 64},
                                 {go_, "get", 64},
                                 {kMuster, "put", 64},
                                 {go_, "put", 64},
                                 {kMuster, "put-batched", 64},
                                 {kMuster, "events", 100},
                                 {go_, "events", 100}});
    const auto beside_go = [&](const char* work, std::size_t ours, std::size_t theirs,
                               double limit) {
      table.Add(work, many[ours]["per_second"], "Go", many[theirs]["per_second"], {false, limit});
    };
    beside_go("64 callers, gets/s", 0, 1, 0.8);
    beside_go("64 callers, at-least-once puts/s", 2, 3, 0.8);
    beside_go("64 callers, batched exactly-once puts/s", 4, 3, 2);
    beside_go("Events/s to 100 watches", 5, 6, 0.9);

    for (int thousand = 1'000; thousand < 1'400; ++thousand) {
      Fill("/list/" + std::to_string(thousand) + "/", 1'000);
    }
    const auto list = TakeTurns({{kMuster, "list", 100}, {go_, "list", 100}});
    if (list[0]["keys"].Median() != 100'000 || list[1]["keys"].Median() != 100'000) {
      throw std::runtime_error("a listing was incomplete");
    }
    table.Add("Listing 100,000 keys, ms", list[0]["ms"], "Go", list[1]["ms"], {true, 1});
    table.WriteSvg(folder + "/client.svg");
  }

  void Footprints() {
    PrintRow({"One process with", "Threads", "Peak resident MB"}, /*header=*/true);
    const auto row = [&](const char* label, const char* work, int count) {
      const Figures figures = Run({kMuster, work, count});
      PrintRow({label, Number(figures.at("threads")), Number(figures.at("mb"))});
    };
    row("1 watch and 1 session", "hold", 1);
    row("1,000 watches and 1,000 sessions", "hold", 1'000);
    row("10,000 watches and 10,000 sessions", "hold", 10'000);
    row("`Scan` of 100,000 keys", "scan", 100);
    row("`Scan` of 400,000 keys", "scan", 400);
    row("`List` of 400,000 keys", "list", 400);
  }

  void Idling() {
    constexpr int kSeconds = 30;
    const auto argv = Argv({kMuster, "idle", kSeconds});
    const test::Process first(argv), second(argv);
    const auto messages = [&](const char* until) {
      if (!first.WaitForOut(until, std::chrono::seconds(2 * kSeconds))) {
        throw std::runtime_error(first.err());
      }
      return etcd_.Metric("grpc_server_msg_received_total");
    };
    const double before = messages("joined");
    const double sent = (messages("cpu_percent") - before) / 2;
    PrintRow({"An idle member with a TTL of 10 s", "Messages in 30 s", "CPU, % of a core"}, true);
    PrintRow({"muster", Number(sent), Number(Parse(first.out()).at("cpu_percent"))});
  }

 private:
  static constexpr const char* kMuster = MUSTER_WORKER_PATH;
  static constexpr const char* kStubs = STUBS_WORKER_PATH;

  std::vector<std::string> Argv(const Candidate& candidate) const {
    return {candidate.program, candidate.work, etcd_.endpoint(), std::to_string(candidate.count)};
  }

  Figures Run(const Candidate& candidate) const {
    return Parse(test::OutputOf(test::Run(Argv(candidate))));
  }

  std::vector<Series> TakeTurns(const std::vector<Candidate>& candidates) const {
    std::vector<Series> series(candidates.size());
    for (int turn = 0; turn < kTurns; ++turn) {
      for (std::size_t i = 0; i < candidates.size(); ++i) series[i].Add(Run(candidates[i]));
    }
    return series;
  }

  void Fill(const std::string& prefix, int keys) const {
    Txn txn;
    for (int i = 0; i < keys; ++i) {
      txn.then.push_back(Op::Put(prefix + std::to_string(i), std::string(64, 'v')));
      if (txn.then.size() < 125 && i + 1 < keys) continue;
      client_.Commit(std::exchange(txn, {}), {.delivery = Delivery::kAtLeastOnce}).value();
    }
  }

  std::string go_;
  test::EtcdCluster etcd_{{.election_timeout = std::chrono::seconds(1)}};
  RetryingEtcdClient client_ = RetryingEtcdClient::Create({.endpoints = etcd_.endpoints()}).value();
};

}  // namespace
}  // namespace muster::bench

int main(int argc, char** argv) {
  const std::vector<std::string> args(argv + 1, argv + argc);
  muster::bench::Bench bench(args.at(0));
  bench.Ratios(args.at(1));
  bench.Footprints();
  bench.Idling();
}
