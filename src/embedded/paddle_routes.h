// Paddle's key-value routes, in a key space of their own: the raw target is the key.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "embedded/users.h"
#include "http/router.h"
#include "memory/engine.h"

namespace muster::embedded {

inline constexpr char kHealthTarget[] = "/healthy";

class PaddleRoutes {
 public:
  // The keys count against the engine's limit.
  PaddleRoutes(http::Router& router, core::Loop& loop, memory::Engine& engine, Users& users);

 private:
  struct Entry {
    std::uint64_t order = 0;  // Paddle lists keys in the order that they were first put.
    std::string json{};       // "key": "value"
    core::TimePoint put{};
  };

  http::Response Get(const std::string& prefix) const;
  http::Response Put(const std::string& key, const std::string& value);
  http::Response Delete(const std::string& key);
  void DropOldRuns();

  core::Loop& loop_;
  memory::Engine& engine_;
  std::map<std::string, Entry> entries_;
  std::uint64_t added_ = 0;
  core::TimePoint next_sweep_{};
};

}  // namespace muster::embedded
