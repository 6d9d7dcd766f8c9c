// Paddle's key-value routes, in a key space of their own: the raw target is the key.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "http/listener.h"
#include "io/loop.h"
#include "memory/engine.h"

namespace muster::http {

inline constexpr char kHealthTarget[] = "/healthy";

Response HealthResponse();

// Whether it is about the entries by which the nodes of a Paddle job find each other.
bool IsPaddleJoin(const Request& request);

class PaddleRoutes {
 public:
  // The keys count against the engine's limit.
  PaddleRoutes(core::Loop& loop, memory::Engine& engine);

  Response Handle(const Request& request);

 private:
  struct Entry {
    std::uint64_t order = 0;  // Paddle lists keys in the order that they were first put.
    std::string json{};       // "key": "value"
    core::TimePoint put{};
  };

  Response Get(const std::string& prefix) const;
  Response Put(const std::string& key, const std::string& value);
  Response Delete(const std::string& key);
  void DropOldRuns();

  core::Loop& loop_;
  memory::Engine& engine_;
  std::map<std::string, Entry> entries_;
  std::uint64_t added_ = 0;
  core::TimePoint next_sweep_{};
};

}  // namespace muster::http
