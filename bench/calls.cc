// Gets and puts a second: muster beside etcd-cpp-apiv3, Go's clientv3 and bare gRPC stubs, taking
// turns on one etcd member.
// Usage: calls GO-WORKER FOLDER-ON-DISK [TURNS [CALLERS...]]
#include <filesystem>
#include <optional>

#include "muster/etcd_client.h"
#include "report.h"
#include "support/etcd_cluster.h"

namespace muster::bench {
namespace {

// The name of a worker, and of its work.
using Candidate = std::pair<std::string, std::string>;

struct Setting {
  std::string medium;
  int callers;
  std::map<Candidate, Samples> rates{};
};

struct Comparison {
  const char* title;
  const char* ours;
  const char* peers;
  const char* stubs;
};

constexpr Comparison kComparisons[] = {{"Gets/s", "get", "get", "get"},
                                       {"Default puts/s", "put-once", "put", "put-guarded"},
                                       {"At-most-once puts/s", "put", "put", "put"},
                                       {"Batched puts/s", "put-batched", "put", "put"}};

class Calls {
 public:
  Calls(std::string go_worker, const std::string& folder, int turns)
      : data_(std::filesystem::absolute(folder + "/etcd-data")), turns_(turns) {
    programs_["muster"] = MUSTER_WORKER_PATH;
    programs_["Stubs"] = STUBS_WORKER_PATH;
    programs_["Go"] = std::move(go_worker);
#ifdef APIV3_WORKER_PATH
    programs_["etcd-cpp-apiv3"] = APIV3_WORKER_PATH;
#endif
  }

  // On a new member, without the history of earlier rows. Gets come first for the same reason.
  void Measure(Setting& setting) const {
    std::filesystem::remove_all(data_);
    test::ClusterOptions options{.election_timeout = std::chrono::seconds(1)};
    if (setting.medium == "disk") options.flags = {"--data-dir=" + data_.string()};
    std::optional<test::EtcdCluster> etcd(options);
    const auto client = RetryingEtcdClient::Create({.endpoints = etcd->endpoints()}).value();
    for (int i = 0; i < setting.callers; ++i) {
      client.Put("/calls/" + std::to_string(i), std::string(64, 'v')).value();
    }
    client.Close();
    TakeTurnsAt(*etcd, setting,
                {{"muster", "get"}, {"etcd-cpp-apiv3", "get"}, {"Go", "get"}, {"Stubs", "get"}});
    TakeTurnsAt(*etcd, setting,
                {{"Stubs", "put-guarded"},
                 {"muster", "put-once"},
                 {"Stubs", "put"},
                 {"etcd-cpp-apiv3", "put"},
                 {"muster", "put"},
                 {"Go", "put"},
                 {"muster", "put-batched"}});
    etcd.reset();
    std::filesystem::remove_all(data_);
  }

  void Print(const Comparison& comparison, const std::vector<Setting>& settings) const {
    std::vector<Candidate> baselines = {{"etcd-cpp-apiv3", comparison.peers},
                                        {"Go", comparison.peers},
                                        {"Stubs", comparison.stubs}};
    DropMissing(baselines);
    std::vector<std::string> header = {comparison.title, "muster"};
    for (const auto& [name, work] : baselines) header.insert(header.end(), {name, "Ratio"});
    PrintRow(header, /*header=*/true);
    for (const Setting& setting : settings) {
      const Samples& ours = setting.rates.at({"muster", comparison.ours});
      std::vector<std::string> row = {setting.medium + ", " + std::to_string(setting.callers),
                                      ours.ToString()};
      for (const Candidate& baseline : baselines) {
        const Samples& theirs = setting.rates.at(baseline);
        row.insert(row.end(), {Number(theirs.Median()), ours.RatioTo(theirs)});
      }
      PrintRow(row);
    }
  }

 private:
  void DropMissing(std::vector<Candidate>& candidates) const {
    std::erase_if(candidates, [&](const Candidate& one) { return !programs_.contains(one.first); });
  }

  void TakeTurnsAt(const test::EtcdCluster& etcd, Setting& setting,
                   std::vector<Candidate> candidates) const {
    DropMissing(candidates);
    const std::vector<Series> series = TakeTurns(candidates.size(), turns_, [&](std::size_t i) {
      const auto& [name, work] = candidates[i];
      return Parse(test::OutputOf(
          test::Run({programs_.at(name), work, etcd.endpoint(), std::to_string(setting.callers)})));
    });
    for (std::size_t i = 0; i < series.size(); ++i)
      setting.rates[candidates[i]] = series[i]["per_second"];
  }

  std::filesystem::path data_;
  int turns_;
  std::map<std::string, std::string> programs_;
};

}  // namespace
}  // namespace muster::bench

int main(int argc, char** argv) {
  using namespace muster::bench;
  const std::vector<std::string> args(argv + 1, argv + argc);
  const Calls calls(args.at(0), args.at(1), args.size() > 2 ? std::stoi(args[2]) : 7);
  std::vector<std::string> callers = {"1", "8", "64"};
  if (args.size() > 3) callers.assign(args.begin() + 3, args.end());
  std::vector<Setting> settings;
  for (const char* medium : {"tmpfs", "disk"}) {
    for (const std::string& count : callers) {
      calls.Measure(settings.emplace_back(Setting{medium, std::stoi(count)}));
    }
  }
  for (const Comparison& comparison : kComparisons) calls.Print(comparison, settings);
}
