// Usage: parked_waiters [COUNT]
//
// Parks COUNT clients (2,000), each with a connection and a watch of its own, on `muster serve`.
// Reports the server's memory and threads, then wakes them all with one put.
#include <sys/resource.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "muster/connect.h"
#include "support/process.h"

namespace {

constexpr double kTargetMegabytes = 64;

struct Usage {
  double peak_megabytes = 0;
  int threads = 0;
  std::ptrdiff_t descriptors = 0;
};

Usage Measure(const char* when, pid_t pid) {
  const std::string folder = "/proc/" + std::to_string(pid);
  Usage usage;
  std::ifstream status(folder + "/status");
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> usage.peak_megabytes) usage.peak_megabytes *= 1024 / 1e6;
    if (word == "Threads:") status >> usage.threads;
  }
  usage.descriptors = std::distance(std::filesystem::directory_iterator(folder + "/fd"), {});
  std::printf("%-8s peak resident %.1f MB, %d threads, %td descriptors\n", when,
              usage.peak_megabytes, usage.threads, usage.descriptors);
  return usage;
}

}  // namespace

int main(int argc, char** argv) {
  using muster::test::kPatience;
  const int count = argc > 1 ? std::atoi(argv[1]) : 2'000;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  if (count <= 0 || setrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur / 8 < rlim_t(count)) {
    std::fprintf(stderr, "COUNT must be positive, and `ulimit -Hn` at least 8 times as much\n");
    return 2;
  }
  const muster::test::Process server({MUSTER_CLI_PATH, "serve", "--listen", "127.0.0.1:0"});
  if (!server.WaitForOut("\n")) return 1;
  const std::string url = server.out();
  const Usage idle = Measure("idle:", server.pid());

  std::vector<muster::Watcher> waiters;
  for (int i = 0; i < count; ++i) {
    waiters.push_back(muster::Connect(url).value().Watch(muster::KeyRange::Key("go")));
    if (!waiters.back().Next({.timeout = kPatience}).ok()) return 1;
  }
  const Usage parked = Measure("parked:", server.pid());

  const auto start = std::chrono::steady_clock::now();
  if (!muster::Connect(url).value().Put("go", std::string(256, 'x')).ok()) return 1;
  int woken = 0;
  for (muster::Watcher& waiter : waiters) {
    const auto update = waiter.Next({.timeout = kPatience});
    woken += update.ok() && update->events.size() == 1;
  }
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
  const Usage after = Measure("woken:", server.pid());
  std::printf("%d of %d waiters woken in %.0f ms\n", woken, count, took.count());
  return woken == count && parked.descriptors > count && parked.threads == idle.threads &&
                 after.threads == idle.threads && after.peak_megabytes < kTargetMegabytes
             ? 0
             : 1;
}
