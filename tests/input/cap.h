#pragma once

#include <sys/resource.h>

#include <cstddef>
#include <fstream>
#include <string>

#include "support/descriptor.h"

namespace muster::test {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kSanitized = true;
#elif defined(__has_feature)
inline constexpr bool kSanitized =
    __has_feature(address_sanitizer) || __has_feature(thread_sanitizer);
#else
inline constexpr bool kSanitized = false;
#endif

// While it lives, the process may take only so much more memory and CPU time, and dies past either.
// Unlike a clock, CPU time does not depend on the machine's load. Start servers first, or they
// inherit it. Sanitizers need too much of both, so with them it does nothing.
class Cap {
 public:
  explicit Cap(std::size_t mebibytes, rlim_t cpu_seconds = 20) {
    getrlimit(RLIMIT_DATA, &data_);
    getrlimit(RLIMIT_CPU, &cpu_);
    if (kSanitized) return;
    rusage used{};
    getrusage(RUSAGE_SELF, &used);
    const rlimit data{DataBytes() + (mebibytes << 20), data_.rlim_max};
    const rlimit cpu{used.ru_utime.tv_sec + used.ru_stime.tv_sec + cpu_seconds, cpu_.rlim_max};
    CheckCall(setrlimit(RLIMIT_DATA, &data), "setrlimit");
    CheckCall(setrlimit(RLIMIT_CPU, &cpu), "setrlimit");
  }
  Cap(const Cap&) = delete;
  Cap& operator=(const Cap&) = delete;
  ~Cap() {
    setrlimit(RLIMIT_DATA, &data_);
    setrlimit(RLIMIT_CPU, &cpu_);
  }

 private:
  static rlim_t DataBytes() {
    std::ifstream status("/proc/self/status");
    for (std::string word; status >> word && word != "VmData:";) {
    }
    rlim_t kibibytes = 0;
    status >> kibibytes;
    return kibibytes << 10;
  }

  rlimit data_{}, cpu_{};
};

}  // namespace muster::test
