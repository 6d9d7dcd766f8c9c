// The client beside bare gRPC stubs and Go's clientv3, taking turns on one etcd member.
// Usage: client GO-WORKER OUTPUT-FOLDER
#include <cmath>
#include <sstream>
#include <stdexcept>

#include "muster/etcd_client.h"
#include "muster/log.h"
#include "report.h"
#include "support/etcd_cluster.h"

namespace muster::bench {
namespace {

constexpr int kTurns = 11;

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
    StartAfresh();
    const auto gets = TakeTurns({{kMuster, "get", 1}, {kStubs, "get", 1}});
    table.Add("Sequential get, p50 µs", gets[0]["p50_us"], "stubs", gets[1]["p50_us"], {true, 1.1});
    table.Add("Sequential get, CPU µs", gets[0]["cpu_us"], "stubs", gets[1]["cpu_us"], {true, 1.1});
    const auto puts =
        TakeTurns({{kMuster, "put", 1}, {kStubs, "put", 1}, {kMuster, "put-once", 1}});
    const auto beside_stubs = [&](const char* work, const Series& ours, const char* figure,
                                  double limit) {
      table.Add(work, ours[figure], "stubs", puts[1][figure], {true, limit});
    };
    beside_stubs("Sequential at-least-once put, p50 µs", puts[0], "p50_us", 1.1);
    beside_stubs("Sequential at-least-once put, CPU µs", puts[0], "cpu_us", 1.1);
    beside_stubs("Sequential exactly-once put, p50 µs", puts[2], "p50_us", 1.35);

    const auto beside_go = [&](const char* work, const Series& ours, const Series& go,
                               double limit) {
      table.Add(work, ours["per_second"], "Go", go["per_second"], {false, limit});
    };
    StartAfresh();
    const auto readers = TakeTurns({{kMuster, "get", 64}, {go_, "get", 64}});
    beside_go("64 callers, gets/s", readers[0], readers[1], 0.8);
    const auto writers =
        TakeTurns({{kMuster, "put", 64}, {go_, "put", 64}, {kMuster, "put-batched", 64}});
    beside_go("64 callers, at-least-once puts/s", writers[0], writers[1], 0.8);
    beside_go("64 callers, batched exactly-once puts/s", writers[2], writers[1], 2);
    StartAfresh();
    const auto events = TakeTurns({{kMuster, "events", 100}, {go_, "events", 100}});
    beside_go("Events/s to 100 watches", events[0], events[1], 0.9);

    FillThousands(0, 100);
    const auto list = TakeTurns({{kMuster, "list", 100}, {go_, "list", 100}});
    if (list[0]["keys"].Median() != 100'000 || list[1]["keys"].Median() != 100'000) {
      throw std::runtime_error("a listing was incomplete");
    }
    table.Add("Listing 100,000 keys, ms", list[0]["ms"], "Go", list[1]["ms"], {true, 1});
    table.WriteSvg(folder + "/client.svg");
  }

  void Footprints() {
    PrintRow({"One process with", "Threads", "Target", "Without gRPC's timer threads", "Target",
              "Peak resident MB", "Target"},
             /*header=*/true);
    const auto row = [&](const char* label, const Figures& figures, double threads = 0,
                         double mb = 0, double steady = 0) {
      PrintRow({label, Number(figures.at("threads")),
                threads > 0 ? AtMost(threads, figures.at("threads")) : "",
                Number(figures.at("steady")),
                steady > 0 ? AtMost(steady, figures.at("steady")) : "", Number(figures.at("mb")),
                mb > 0 ? AtMost(mb, figures.at("mb")) : ""});
    };
    row("1 watch and 1 session", Run({kMuster, "hold", 1}));
    const Figures thousand = Run({kMuster, "hold", 1'000});
    row("1,000 watches and 1,000 sessions", thousand, 14, 25);
    row("10,000 watches and 10,000 sessions", Run({kMuster, "hold", 10'000}), 14, 0,
        thousand.at("steady"));
    FillThousands(100, 400);
    const Figures shorter = Run({kMuster, "scan", 200}), longer = Run({kMuster, "scan", 400});
    if (longer.at("keys") != 400'000) throw std::runtime_error("a scan was incomplete");
    row("`Scan` of 200,000 keys", shorter);
    row("`Scan` of 400,000 keys, against that and a tenth", longer, 0,
        std::ceil(1.1 * shorter.at("mb")));
    row("`List` of 400,000 keys", Run({kMuster, "list", 400}));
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
    return bench::TakeTurns(candidates.size(), kTurns,
                            [&](std::size_t i) { return Run(candidates[i]); });
  }

  // Without the history of earlier rows, which etcd's collector would keep walking.
  void StartAfresh() {
    etcd_.Wipe();
    Fill("/calls/", 64);
  }

  void FillThousands(int from, int to) const {
    for (int i = from; i < to; ++i) Fill("/list/" + std::to_string(1'000 + i) + "/", 1'000);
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

// Two members of a job, each a process, do nothing for a minute.
void PrintIdling(const char* label, int etcd_members) {
  constexpr int kSeconds = 60;
  const test::EtcdCluster etcd({.members = etcd_members});
  const std::vector<std::string> argv = {MUSTER_WORKER_PATH, "idle", etcd.url(),
                                         std::to_string(kSeconds)};
  const test::Process first(argv), second(argv);
  const auto count_at = [&](const char* until) {
    if (!first.WaitForOut(until, std::chrono::seconds(2 * kSeconds))) {
      throw std::runtime_error(first.err());
    }
    Figures each;
    for (int i = 0; i < etcd.size(); ++i) {
      each["all"] += etcd.Metric("grpc_server_msg_received_total", "", i) / 2;
      each["keep-alives"] += etcd.Metric("grpc_server_msg_received_total", "LeaseKeepAlive", i) / 2;
    }
    return each;
  };
  const Figures before = count_at("joined");
  const Figures after = count_at("cpu_percent");
  const double keep_alives = after.at("keep-alives") - before.at("keep-alives");
  if (!second.WaitForOut("cpu_percent")) throw std::runtime_error(second.err());
  const double cpu =
      std::max(Parse(first.out()).at("cpu_percent"), Parse(second.out()).at("cpu_percent"));
  PrintRow({label, Number(keep_alives), AtMost(kSeconds * 3 / 10.0, keep_alives),
            Number(after.at("all") - before.at("all") - keep_alives), Number(cpu),
            AtMost(0.1, cpu)});
}

}  // namespace
}  // namespace muster::bench

int main(int argc, char** argv) {
  const std::vector<std::string> args(argv + 1, argv + argc);
  using namespace muster::bench;
  muster::SetLogLevel(muster::LogLevel::kError);
  {
    Bench bench(args.at(0));
    bench.Ratios(args.at(1));
    bench.Footprints();
  }
  PrintRow({"A minute of an idle member, TTL 10 s", "Keep-alives", "Target", "Other requests",
            "CPU, % of a core", "Target"},
           /*header=*/true);
  PrintIdling("One etcd member", 1);
  PrintIdling("Three etcd members", 3);
  return ExitCode();
}
