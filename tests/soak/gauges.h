// What must stay flat: how it is read, printed and judged.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "soak/faulty_cluster.h"

namespace muster::soak {

class Gauges {
 public:
  explicit Gauges(const FaultyCluster& cluster);

  void PrintHeading() const;
  // Reads every gauge and prints a row.
  void Sample(int second, const std::string& fault);
  // The first quarter of the samples is a warm-up. This compares and prints the medians of the
  // second and the last quarter, and returns the names of the gauges that grew.
  std::vector<std::string> Judge(bool counts_only) const;

 private:
  struct Gauge {
    std::string name;
    std::function<std::int64_t()> read;
    std::int64_t allowance;  // For what comes and goes, such as a lease that is running out.
    bool is_count = true;
    std::vector<std::int64_t> samples{};
  };

  std::vector<Gauge> gauges_;
};

}  // namespace muster::soak
