// Keeps muster at work through faults, and fails if anything grows or the work stops.
//
// In a cycle every activity takes the same number of steps, during which etcd suffers one fault and
// is compacted. The gauges are read between cycles, when only the lasting objects are there.
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <future>
#include <iomanip>
#include <iostream>
#include <optional>
#include <thread>

#include "muster/log.h"
#include "soak/activities.h"
#include "soak/faulty_cluster.h"
#include "soak/gauges.h"

namespace muster::soak {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::seconds;

constexpr int kStepsPerCycle = 8;
constexpr const char* kUsage = R"(Usage: soak [OPTION...]
  --cycles N      4 or more; 120 by default
  --period S      the seconds that a cycle's steps are spread over; 10
  --patience S    how much longer than that a cycle may take; 90
  --counts-only   do not judge memory, which needs minutes to settle
  --plant-leak, --plant-stall   misbehave, to show that the soak can fail
)";

struct Options {
  int cycles = 120;
  seconds period{10};
  seconds patience{90};
  bool counts_only = false, plant_leak = false, plant_stall = false;
};

std::optional<Options> Parse(const std::vector<std::string>& args) {
  Options options;
  for (std::size_t i = 0; i < args.size(); ++i) {
    const std::string& flag = args[i];
    const auto number = [&] { return ++i < args.size() ? std::atoi(args[i].c_str()) : 0; };
    if (flag == "--cycles") {
      options.cycles = number();
    } else if (flag == "--period") {
      options.period = seconds(number());
    } else if (flag == "--patience") {
      options.patience = seconds(number());
    } else if (flag == "--counts-only") {
      options.counts_only = true;
    } else if (flag == "--plant-leak") {
      options.plant_leak = true;
    } else if (flag == "--plant-stall") {
      options.plant_stall = true;
    } else {
      return std::nullopt;
    }
  }
  if (options.cycles < 4 || std::min(options.period, options.patience) < seconds(1)) return {};
  return options;
}

// Without destructors, which would wait for the work that is stuck. etcd ends with this process.
[[noreturn]] void Fail(const std::string& why) {
  std::cout << "FAILED: " << why << std::endl;
  std::_Exit(1);
}

struct Worker {
  // Takes a cycle's steps, evenly spread, and repeats those that fail.
  void RunCycle(Duration period) {
    const Clock::time_point start = Clock::now();
    for (int done = 0, tried = 0; done < kStepsPerCycle; ++tried) {
      std::this_thread::sleep_until(start + period * tried / kStepsPerCycle);
      try {
        activity->Step(steps++);
        ++done;
      } catch (const CallFailed& failure) {
        ++failures;
        std::cerr << name + ": a step failed: " + failure.what() + "\n";
      } catch (const std::exception& wrong) {
        Fail(name + ": " + wrong.what());
      }
    }
  }

  std::string name;
  std::unique_ptr<Activity> activity;
  int steps = 0, failures = 0;
  std::future<void> cycle{};
};

std::vector<Worker> MakeWorkers(const Options& options, const Endpoints& endpoints) {
  const Store plain = NewClient(endpoints);
  const Store batching = NewClient(endpoints, /*batch_puts=*/true);
  std::vector<Worker> workers;
  const auto add = [&](const std::string& name, auto make, const Store& store) {
    workers.push_back({name, make(store.WithPrefix("/" + name + "/"))});
  };
  if (options.plant_stall) add("stall", PlantedStall, plain);
  add("calls", Calls, plain);
  add("batched-calls", Calls, batching);
  add("watches", Watches, plain);
  add("sessions", Sessions, batching);
  add("holds", Holds, plain);
  add("registrations", Registrations, batching);
  workers.push_back({"rounds", Rounds(plain, endpoints)});
  if (options.plant_leak) add("leak", PlantedLeak, plain);
  return workers;
}

// Returns the name of the cycle's fault.
std::string RunCycle(const Options& options, int cycle, FaultyCluster& cluster,
                     std::vector<Worker>& workers) {
  const Duration period = options.period;
  const Clock::time_point start = Clock::now();
  for (Worker& worker : workers) {
    worker.cycle = std::async(std::launch::async, &Worker::RunCycle, &worker, period);
  }
  // Each fault comes at another point of the steps.
  std::this_thread::sleep_for(period * (cycle % 5) / 10);
  std::string fault = cluster.Suffer([&] { std::this_thread::sleep_for(period * 3 / 10); });
  cluster.Compact();
  for (Worker& worker : workers) {
    if (worker.cycle.wait_until(start + period + options.patience) != std::future_status::ready) {
      Fail("no progress in " + worker.name + " after: " + fault);
    }
  }
  std::this_thread::sleep_until(start + period);
  return fault;
}

double CpuSeconds(int who) {
  rusage usage{};
  getrusage(who, &usage);
  return static_cast<double>(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
         static_cast<double>(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

// Returns the gauges that grew.
std::vector<std::string> Soak(const Options& options, Clock::time_point start) {
  FaultyCluster cluster;
  std::vector<Worker> workers = MakeWorkers(options, cluster.endpoints());
  Gauges gauges(cluster);
  gauges.PrintHeading();
  for (int cycle = 0; cycle < options.cycles; ++cycle) {
    try {
      const std::string fault = RunCycle(options, cycle, cluster, workers);
      gauges.Sample(static_cast<int>((Clock::now() - start) / seconds(1)), fault);
    } catch (const std::exception& error) {
      Fail(error.what());
    }
  }
  std::vector<std::string> grown = gauges.Judge(options.counts_only);
  std::cout << "\n| Activity | Steps | Failed and repeated |\n|---|---|---|\n";
  for (const Worker& worker : workers) {
    std::cout << "| " << worker.name << " | " << worker.steps << " | " << worker.failures << " |\n";
  }
  const test::RelayStats relays = cluster.relay_totals();
  std::cout << "\n"
            << relays.streams << " requests and streams, " << options.cycles << " faults, "
            << relays.replies_dropped << " replies lost, " << relays.requests_held
            << " requests late\n";
  return grown;
}

}  // namespace
}  // namespace muster::soak

int main(int argc, char** argv) {
  using namespace muster::soak;
  const std::optional<Options> options = Parse({argv + 1, argv + argc});
  if (!options) {
    std::cerr << kUsage;
    return 2;
  }
  // Lines are made and queued as in an application, but the faults would fill the screen.
  muster::SetLogSink([](muster::LogLevel, std::string_view) {});
  const Clock::time_point start = Clock::now();
  try {
    std::string grown;
    for (const std::string& name : Soak(*options, start))
      grown += (grown.empty() ? "" : ", ") + name;
    std::cout << std::fixed << std::setprecision(0) << (Clock::now() - start) / seconds(1)
              << " s, with " << CpuSeconds(RUSAGE_SELF) << " s of CPU here and "
              << CpuSeconds(RUSAGE_CHILDREN) << " s in etcd\n";
    if (!grown.empty()) Fail("these grew: " + grown);
  } catch (const std::exception& error) {
    Fail(error.what());
  }
  std::cout << "PASSED\n";
}
