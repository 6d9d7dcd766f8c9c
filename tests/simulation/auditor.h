// Checks muster's promises against everything that the simulated nodes do, as they do it.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "muster/master.h"
#include "rendezvous/protocol/membership.h"

namespace muster::test {

class Auditor {
 public:
  explicit Auditor(const MasterOptions& options) : options_(options) {}

  void Require(bool holds, const std::string& violation);

  // What the store says. A node that has a record there waits for the job.
  void Stored(const rendezvous::State& state);
  void Waits(const std::string& node) { waiting_.insert(node); }
  void WorkerFailed() { ++failures_; }

  void Joined(const std::string& node, const rendezvous::Membership& own, const Round& round);
  void Succeeded(const rendezvous::Membership& own);
  void ExitedWithSuccess(const std::string& node, rendezvous::RunId run);

  const std::vector<std::string>& violations() const { return violations_; }
  bool HasSucceededIn(const rendezvous::State& sealed) const;
  int rounds() const { return static_cast<int>(rounds_.size()); }

 private:
  using Id = std::pair<std::uint64_t, std::int64_t>;  // A lineage, and a generation or a run.
  struct Known {
    std::int64_t run = 0;
    std::vector<Peer> peers{};
    std::map<int, std::string> holders{};
    int succeeded = 0;
  };
  struct Ending {
    Id run;
    bool completed = false;
    std::set<std::string> waited{};
    std::set<Id> earlier_rounds{};
  };

  void CheckNotRunAgain(const std::string& node, const Id& id, const Known& round);

  const MasterOptions& options_;
  std::map<Id, Known> rounds_;
  std::set<Id> sealed_;
  std::set<Id> successful_runs_;
  std::vector<Ending> endings_;
  std::set<std::string> waiting_;
  int failures_ = 0;
  std::vector<std::string> violations_;
};

}  // namespace muster::test
