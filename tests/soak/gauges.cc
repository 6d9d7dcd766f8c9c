#include "soak/gauges.h"

#include <malloc.h>

#include <algorithm>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <stdexcept>

namespace muster::soak {
namespace {

constexpr int kColumn = 14;

std::int64_t NumberAfter(const std::string& label, const std::string& text) {
  const std::size_t at = text.find(label);
  if (at == std::string::npos) throw std::runtime_error("no " + label + " in " + text);
  return std::stoll(text.substr(at + label.size()));
}

std::int64_t OwnStatus(const std::string& label) {
  return NumberAfter(label, test::ReadFile("/proc/self/status"));
}

std::int64_t HeapKib() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd) / 1024;
}

std::int64_t Descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

// An election may be under way, so it asks until there is an answer.
std::string Ask(const test::EtcdCluster& etcd, const std::vector<std::string>& args) {
  test::RunResult result;
  static_cast<void>(test::Eventually([&] { return (result = etcd.Etcdctl(args)).exit_code == 0; }));
  return test::OutputOf(result);
}

std::int64_t Keys(const test::EtcdCluster& etcd) {
  return NumberAfter("\"Count\" :", Ask(etcd, {"get", "", "--prefix", "--limit=1", "-w=fields"}));
}

std::int64_t Watchers(const test::EtcdCluster& etcd) {
  double sum = 0;
  for (int member = 0; member < etcd.size(); ++member) {
    sum += etcd.Metric("etcd_debugging_mvcc_watcher_total", "", member);
  }
  return static_cast<std::int64_t>(sum);
}

std::int64_t Median(std::vector<std::int64_t> samples) {
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

}  // namespace

Gauges::Gauges(const FaultyCluster& cluster) {
  const test::EtcdCluster& etcd = cluster.etcd();
  gauges_ = {
      {"resident KiB", [] { return OwnStatus("VmRSS:"); }, 2048, false},
      {"heap KiB", HeapKib, 128, false},
      {"threads", [] { return OwnStatus("Threads:"); }, 8},
      {"descriptors", [&] { return Descriptors() - cluster.relay_totals().open_sockets; }, 8},
      {"etcd keys", [&] { return Keys(etcd); }, 16},
      {"etcd leases",
       [&] {
         return NumberAfter("found", Ask(etcd, {"lease", "list"}));
       },
       8},
      {"etcd watches", [&] { return Watchers(etcd); }, 8},
  };
}

void Gauges::PrintHeading() const {
  std::cout << "second";
  for (const Gauge& gauge : gauges_) std::cout << std::setw(kColumn) << gauge.name;
  std::cout << "  after" << std::endl;
}

void Gauges::Sample(int second, const std::string& fault) {
  std::cout << std::setw(6) << second;
  for (Gauge& gauge : gauges_) {
    std::cout << std::setw(kColumn) << gauge.samples.emplace_back(gauge.read());
  }
  std::cout << "  " << fault << std::endl;
}

std::vector<std::string> Gauges::Judge(bool counts_only) const {
  std::vector<std::string> grown;
  std::cout << "\n| Gauge | Early | Late | Allowed growth | |\n|---|---|---|---|---|\n";
  for (const Gauge& gauge : gauges_) {
    const auto quarter = std::ssize(gauge.samples) / 4;
    const auto warm = gauge.samples.begin() + quarter;
    const std::int64_t early = Median({warm, warm + quarter});
    const std::int64_t late = Median({gauge.samples.end() - quarter, gauge.samples.end()});
    const bool judged = gauge.is_count || !counts_only;
    const bool grew = late - early > gauge.allowance;
    const char* const verdict = grew ? "grew" : "flat";
    if (judged && grew) grown.push_back(gauge.name);
    std::cout << "| " << gauge.name << " | " << early << " | " << late << " | " << gauge.allowance
              << " | " << (judged ? verdict : "not judged") << " |\n";
  }
  return grown;
}

}  // namespace muster::soak
