// The master's side of the calls in node_calls.h. It decides whose workers get the port.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "embedded/torch_server.h"
#include "embedded/users.h"
#include "http/router.h"

namespace muster::embedded {

// It lives on the loop.
class NodeRoutes {
 public:
  NodeRoutes(http::Router& router, core::Loop& loop, const memory::Engine& engine, Users& users,
             TorchServer& torch);

 private:
  // A job's latest.
  struct Generation {
    std::int64_t number = 0;
    std::set<std::uint64_t> nodes{};  // Those that have begun it.
    bool has_port = false;
  };

  template <class Call, class Run>
  void Add(http::Router& router, Run run);
  bool Begin(const std::string& job, std::uint64_t node, std::int64_t number);
  void DropEndedJobs();

  core::Loop& loop_;
  const memory::Engine& engine_;
  Users& users_;
  TorchServer& torch_;
  std::map<std::string, Generation> jobs_;
  core::Pending sweep_;
};

}  // namespace muster::embedded
