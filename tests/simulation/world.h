// Many launchers and their store, on a virtual clock. It takes a scenario's lines:
//
//   job seed=1 min=2 max=3 restarts=1 [gathers] [store-ignores-guards]    the first line
//   start node=a [name=b] [timeout=1s] [stopping=2s]     of each join, and of its workers
//   kill, shutdown, worker-fails, worker-succeeds        each with node=a
//   drain, admit                                         likewise
//   partition, stall, freeze, heal                       likewise; freeze stops the launcher too
//   lossy node=a percent=5 jitter=0.04s                  lost, late and repeated messages
//   heal-all, restart-job, stop-job, compact, wipe, wait
//   expect-whole, expect-ended                           within a limit, or it counts as a hang
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "auditor.h"
#include "muster/testing/simulated_store.h"
#include "node.h"
#include "support/scenario.h"

namespace muster::test {

class World {
 public:
  struct Host {
    SimulatedClient client;
    Store store;
    std::unique_ptr<SimulatedNode> node{};  // Null once it has been killed.
  };

  explicit World(const ScenarioInput& job);
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  // Returns the promises that were broken meanwhile.
  std::vector<std::string> Play(const ScenarioInput& in);

  Duration now() const { return store_.elapsed(); }
  const MasterOptions& options() const { return options_.node; }
  const Auditor& auditor() const { return auditor_; }
  std::vector<const SimulatedNode*> LiveNodes() const;

 private:
  void Apply(const ScenarioInput& in);
  void Apply(const ScenarioInput& in, Host& host);
  void Start(const ScenarioInput& in);
  void Observe(const absl::StatusOr<WatchUpdate>& update);
  void CheckAlone(const SimulatedNode& worker);
  void Expect(const char* what, bool (World::*holds)() const);
  bool OperatorCanAct() const;
  bool IsWhole() const;
  bool HasEnded() const { return LiveNodes().empty(); }

  const ScenarioInput job_;
  LaunchOptions options_;
  Auditor auditor_{options_.node};
  SimulatedStore store_;
  Store observer_;
  core::Loop& loop_;
  core::Pending watch_;
  rendezvous::State state_;
  std::set<std::string> aside_;  // The keys of those that are drained or quarantined.
  std::list<Host> hosts_;
  Duration leases_void_until_{};
  std::size_t reported_ = 0;
};

}  // namespace muster::test
