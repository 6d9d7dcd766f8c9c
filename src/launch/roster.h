// What launchers tell each other when they join, and what follows from it for the workers.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/launcher.h"

namespace muster::launch {

inline constexpr int kMaxWorkers = 1'024;  // On one node.

struct NodeCard {
  std::string host{};        // As workers are told it.
  std::string address{};     // What that comes to on the node itself.
  bool chosen = false;       // By the user, not found out.
  std::string network{};     // See NetworkId.
  std::string stamp{};       // When the node joined.
  std::vector<int> ports{};  // MASTER_PORT, should it be rank 0; then one for each worker.
  std::string id{};          // See BindLauncherId.

  int workers() const { return static_cast<int>(ports.size()) - 1; }
};

// A peer's value: a line of fields, and after it the user's `value`.
std::string Encode(const NodeCard& card, const std::string& value);
std::optional<NodeCard> DecodeCard(const std::string& value);

struct Roster {
  Round round{};
  std::vector<NodeCard> nodes{};  // By rank.
  int first_rank = 0;             // Of this node's workers.
  int world_size = 0;
  bool agent_store = false;  // What LaunchOptions::begin_generation answered.
};

// InvalidArgument names a peer that is no launcher, or whose address the others cannot use.
absl::StatusOr<Roster> ReadRoster(Round round);

// Whether the port that the workers are to be told is that of the embedded master.
bool MasterHasWorkersPort(const LaunchOptions& options);

// Those of a worker's variables that are the same in every generation.
Environment FixedEnvironment(const LaunchOptions& options, int local_rank);

// A line of JSON that says which ranks each host has.
std::string RankMap(const Roster& roster);

// Each of this node's workers' variables. `folder` is for files that they are told of.
absl::StatusOr<std::vector<Environment>> WorkerEnvironments(const LaunchOptions& options,
                                                            const Roster& roster,
                                                            const std::string& folder);

}  // namespace muster::launch
