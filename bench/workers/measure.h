// What the C++ workers share. A worker does one piece of work in a process of its own, and prints
// its figures as lines of "name value".
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

namespace muster::bench {

using Clock = std::chrono::steady_clock;

inline const std::string kValue(64, 'v');

inline double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

inline double CpuSeconds() {
  timespec used{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9;
}

// A number from /proc/self/status, such as "Threads:".
inline double OwnStatus(const std::string& name) {
  std::ifstream status("/proc/self/status");
  double value = 0;
  for (std::string word; status >> word && !(word == name && status >> value);) {
  }
  return value;
}

// gRPC adds a timer thread whenever a timer happens to fire while its others are busy.
inline int ThreadsButTimers() {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    if (!name.empty() && name != "grpc_global_tim" && name != "timer_manager") ++count;
  }
  return count;
}

inline void PrintFootprint() {
  std::cout << "threads " << OwnStatus("Threads:") << "\nsteady " << ThreadsButTimers() << "\nmb "
            << OwnStatus("VmHWM:") * 1024 / 1e6 << '\n';
}

// Has `callers` threads repeat `call`, each on a key of its own, for half a second after a warm-up.
inline void MeasureCalls(int callers, const std::function<void(const std::string& key)>& call) {
  std::vector<double> micros;
  const auto run = [&](double seconds) {
    std::vector<std::vector<double>> each(static_cast<std::size_t>(callers));
    const auto start = Clock::now();
    std::vector<std::thread> threads;
    for (auto& times : each) {
      threads.emplace_back([&, key = "/calls/" + std::to_string(threads.size())] {
        while (SecondsSince(start) < seconds) {
          const auto asked = Clock::now();
          call(key);
          times.push_back(SecondsSince(asked) * 1e6);
        }
      });
    }
    for (auto& thread : threads) thread.join();
    micros.clear();
    for (const auto& times : each) micros.insert(micros.end(), times.begin(), times.end());
    return SecondsSince(start);
  };
  run(0.1);
  const double cpu = CpuSeconds();
  const double seconds = run(0.5);
  const auto calls = static_cast<double>(micros.size());
  std::cout << "cpu_us " << (CpuSeconds() - cpu) * 1e6 / calls << "\nper_second "
            << calls / seconds;
  std::sort(micros.begin(), micros.end());
  std::cout << "\np50_us " << micros.at(micros.size() / 2) << '\n';
}

}  // namespace muster::bench
