// The client's watches and listings beside Go's clientv3 and etcdctl, taking turns on one etcd
// member, and what it costs to hold watches and to idle. Usage: client GO-WORKER OUTPUT-FOLDER
#include <future>
#include <stdexcept>

#include "muster/etcd_client.h"
#include "muster/log.h"
#include "report.h"
#include "support/etcd_cluster.h"
#include "support/etcd_programs.h"

namespace muster::bench {
namespace {

constexpr int kTurns = 7;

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
    const auto events = TakeTurns({{kMuster, "events", 100}, {go_, "events", 100}});
    table.Add("Events/s to 100 watches", events[0]["per_second"], "Go", events[1]["per_second"]);

    etcd_.Wipe();  // Without that history, which etcd's collector would keep walking.
    FillThousands(0, 100);
    const auto list = TakeTurns({{kMuster, "list", 100}, {go_, "list", 100}});
    if (list[0]["keys"].Median() != 100'000 || list[1]["keys"].Median() != 100'000) {
      throw std::runtime_error("a listing was incomplete");
    }
    table.Add("Listing 100,000 keys, ms", list[0]["ms"], "Go", list[1]["ms"]);

    const Revision deletion = client_.DeletePrefix("/list/").value().revision;
    const std::vector<std::string> watches[] = {
        Argv({kMuster, "print-events", static_cast<int>(deletion)}),
        {test::EtcdctlProgram(), "--endpoints=" + etcd_.endpoint(), "watch", "--prefix", "/list/",
         "--rev=" + std::to_string(deletion)}};
    const auto told = bench::TakeTurns(2, kTurns, [&](std::size_t i) {
      const auto start = std::chrono::steady_clock::now();
      const test::Process watch(watches[i]);
      if (!watch.WaitForOut("/list/1099/long-enough-to-be-a-real-name-999\n", 4 * test::kPatience))
        throw std::runtime_error(watch.err());
      const std::chrono::duration<double, std::milli> took =
          std::chrono::steady_clock::now() - start;
      return Figures{{"ms", took.count()}};
    });
    table.Add("Watching a delete of 100,000 keys, ms", told[0]["ms"], "etcdctl", told[1]["ms"]);
    table.WriteSvg(folder + "/client.svg");
  }

  void Footprints() {
    PrintRow({"One process with", "Threads", "Without gRPC's timer threads", "Peak resident MB"},
             /*header=*/true);
    const auto row = [&](const char* label, const Figures& figures) {
      PrintRow({label, Number(figures.at("threads")), Number(figures.at("steady")),
                Number(figures.at("mb"))});
    };
    etcd_.Wipe();
    row("1 watch and 1 session", Run({kMuster, "hold", 1}));
    row("1,000 watches and 1,000 sessions", Run({kMuster, "hold", 1'000}));
    row("10,000 watches and 10,000 sessions", Run({kMuster, "hold", 10'000}));
    FillThousands(0, 400);
    const Figures shorter = Run({kMuster, "scan", 200}), longer = Run({kMuster, "scan", 400});
    if (longer.at("keys") != 400'000) throw std::runtime_error("a scan was incomplete");
    row("`Scan` of 200,000 keys", shorter);
    row("`Scan` of 400,000 keys", longer);
    row("`List` of 400,000 keys", Run({kMuster, "list", 400}));
  }

 private:
  static constexpr const char* kMuster = MUSTER_WORKER_PATH;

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

  void FillThousands(int from, int to) const {
    for (int i = from; i < to; ++i)
      Fill("/list/" + std::to_string(1'000 + i) + "/long-enough-to-be-a-real-name-", 1'000);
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
std::vector<std::string> Idling(const char* label, int etcd_members) {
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
  return {label, Number(keep_alives), Number(after.at("all") - before.at("all") - keep_alives),
          Number(cpu)};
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
  PrintRow(
      {"A minute of an idle member, TTL 10 s", "Keep-alives", "Other requests", "CPU, % of a core"},
      /*header=*/true);
  auto three = std::async(std::launch::async, Idling, "Three etcd members", 3);
  PrintRow(Idling("One etcd member", 1));
  PrintRow(three.get());
}
