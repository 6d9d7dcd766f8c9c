// The longest stall that a fault causes, for muster and Go's clientv3 side by side on one cluster.
// Usage: failover GO-WORKER [TURNS [PART-OF-A-FAULTS-NAME]]
#include <algorithm>
#include <functional>
#include <sstream>
#include <stdexcept>
#include <thread>

#include "report.h"
#include "support/etcd_cluster.h"

namespace muster::bench {
namespace {

using namespace std::chrono_literals;
using test::EtcdCluster;

// With this many, some client is on each member 99 times in 100.
constexpr int kClients = 14;

std::int64_t NowMillis() { return std::chrono::system_clock::now().time_since_epoch() / 1ms; }

// One side's clients.
class Side {
 public:
  Side(const std::string& program, std::string name, const EtcdCluster& cluster)
      : name_(std::move(name)),
        process_({program, "keep-writing", cluster.url().substr(7), std::to_string(kClients)}) {}

  bool AllWroteAfter(std::int64_t time) const {
    const auto successes = Successes();
    return successes.size() == kClients &&
           std::all_of(successes.begin(), successes.end(),
                       [&](const auto& client) { return client.second.back() > time; });
  }

  std::int64_t FirstWriteAfter(std::int64_t time) const {
    std::int64_t first = NowMillis();
    for (const auto& [client, times] : Successes()) {
      const auto next = std::upper_bound(times.begin(), times.end(), time);
      if (next != times.end()) first = std::min(first, *next);
    }
    return first;
  }

  // Stalls are counted from `from` at the earliest.
  Figures Judge(std::int64_t from, const EtcdCluster& cluster) const {
    std::int64_t stall = 0;
    for (auto& [client, times] : Successes()) {
      times.push_back(NowMillis());
      for (std::size_t i = 1; i < times.size(); ++i) {
        stall = std::max(stall, times[i] - std::max(times[i - 1], from));
      }
    }
    const std::string log = process_.out();
    const std::string held =
        test::OutputOf(cluster.Etcdctl({"get", "--prefix", "--keys-only", "/leased/" + name_}));
    return {{"stall", static_cast<double>(stall) / 1e3},
            {"errors", Count(log, "error")},
            {"lost", kClients - Count(held, "/leased/")}};
  }

 private:
  static double Count(const std::string& text, const std::string& word) {
    double count = 0;
    for (auto at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
    return count;
  }

  std::map<int, std::vector<std::int64_t>> Successes() const {
    const std::string log = process_.out();
    std::istringstream lines(log.substr(0, log.rfind('\n') + 1));
    std::map<int, std::vector<std::int64_t>> times;
    std::string outcome;
    int client = 0;
    for (std::int64_t time = 0; lines >> outcome >> client >> time;) {
      if (outcome == "ok") times[client].push_back(time);
    }
    return times;
  }

  std::string name_;
  test::Process process_;
};

struct Fault {
  const char* name;
  // Returns when the cluster answered again, if it was down, and otherwise 0.
  std::function<std::int64_t(EtcdCluster&, const Side&, const Side&)> cause;
};

std::int64_t Freeze(EtcdCluster& cluster, int member) {
  cluster.Freeze(member);
  std::this_thread::sleep_for(15s);
  cluster.Thaw(member);
  return 0;
}

// Of 28 clients that keep dialling, the first to get through marks the cluster's return.
std::int64_t RestartAll(EtcdCluster& cluster, const Side& ours, const Side& theirs) {
  cluster.KillAll();
  std::this_thread::sleep_for(10s);
  const std::int64_t started = NowMillis();
  cluster.StartAll();
  return std::min({NowMillis(), ours.FirstWriteAfter(started), theirs.FirstWriteAfter(started)});
}

void Measure(const Fault& fault, const std::string& go_worker, int turns) {
  Series ours, theirs;
  for (int turn = 0; turn < turns; ++turn) {
    EtcdCluster cluster({.members = 3});
    const Side muster(MUSTER_WORKER_PATH, "muster", cluster), go(go_worker, "go", cluster);
    const auto both_write_after = [&](std::int64_t time) {
      return test::Eventually([&] {
        std::this_thread::sleep_for(200ms);
        return muster.AllWroteAfter(time) && go.AllWroteAfter(time);
      });
    };
    if (!both_write_after(NowMillis() + 1'000))
      throw std::runtime_error("the clients do not write");
    const std::int64_t began = NowMillis();
    const std::int64_t from = std::max(began, fault.cause(cluster, muster, go));
    // Long enough for a lease that is no longer refreshed to expire. A client that never
    // recovers shows as a stall until the end.
    both_write_after(NowMillis() + 9'000);
    ours.Add(muster.Judge(from, cluster));
    theirs.Add(go.Judge(from, cluster));
  }
  const auto cells = [](const Series& side) {
    return side["stall"].ToString() + " | " + side["errors"].ToString() + " | " +
           side["lost"].ToString();
  };
  PrintRow({fault.name, cells(ours), cells(theirs)});
}

}  // namespace
}  // namespace muster::bench

int main(int argc, char** argv) {
  using namespace muster::bench;
  const std::vector<std::string> args(argv + 1, argv + argc);
  const std::vector<Fault> faults = {
      {"Leader killed",
       [](EtcdCluster& cluster, auto&...) { return cluster.Kill(cluster.Leader()), 0; }},
      {"Follower frozen for 15 s",
       [](EtcdCluster& cluster, auto&...) { return Freeze(cluster, cluster.Follower()); }},
      {"Leader frozen for good",
       [](EtcdCluster& cluster, auto&...) { return cluster.Freeze(cluster.Leader()), 0; }},
      {"Leader frozen for 15 s",
       [](EtcdCluster& cluster, auto&...) { return Freeze(cluster, cluster.Leader()); }},
      {"All down for 10 s, from their return", RestartAll}};
  PrintRow({"Fault", "muster: stall, s", "errors", "leases lost of 14", "Go: stall, s", "errors",
            "leases lost of 14"},
           /*header=*/true);
  for (const Fault& fault : faults) {
    if (args.size() > 2 && std::string(fault.name).find(args[2]) == std::string::npos) continue;
    Measure(fault, args.at(0), args.size() > 1 ? std::stoi(args[1]) : 3);
  }
}
