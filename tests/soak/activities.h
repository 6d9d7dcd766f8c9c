// The work of the soak. An activity keeps some objects for the whole run, as an application would,
// and makes and drops others at each step.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/store.h"

namespace muster::soak {

// A call failed, as one may during a fault. The step is not counted, and the soak goes on.
struct CallFailed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void Must(const absl::Status& status) {
  if (!status.ok()) throw CallFailed(status.ToString());
}

template <class T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// A wrong answer ends the soak.
inline void Require(bool holds, const char* otherwise) {
  if (!holds) throw std::logic_error(otherwise);
}

inline const CallOptions kWait{.timeout = Duration(30'000)};

class Activity {
 public:
  virtual ~Activity() = default;
  // `number` is never used twice, so names made from it are always new. A step leaves no key.
  virtual void Step(int number) = 0;
};

using Endpoints = std::vector<std::string>;

Store NewClient(const Endpoints& endpoints, bool batch_puts = false);

// Every kind of request, blocking and not.
std::unique_ptr<Activity> Calls(Store store);
std::unique_ptr<Activity> Watches(Store store);
std::unique_ptr<Activity> Sessions(Store store);
// Locks, elections and servers' indices, each with a contender that has to wait.
std::unique_ptr<Activity> Holds(Store store);
std::unique_ptr<Activity> Registrations(Store store);
// A job of three nodes, whose rounds end in every way that they can.
std::unique_ptr<Activity> Rounds(Store store, Endpoints endpoints);

// These two show that the soak can fail.
std::unique_ptr<Activity> PlantedLeak(Store store);
std::unique_ptr<Activity> PlantedStall(Store store);

}  // namespace muster::soak
