#include "cli/join_options.h"

#include <chrono>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "cli/lease_ttl.h"

namespace muster::cli {
namespace {

// Leaves `target` as it is if the option was not given.
template <class Unit>
absl::Status ReadDuration(const Arguments& arguments, std::string_view name, Unit& target) {
  const auto duration = arguments.FindDuration(name);
  if (duration.ok() && *duration) target = std::chrono::ceil<Unit>(**duration);
  return duration.status();
}

}  // namespace

std::vector<Option> JoinOptions() {
  return {
      {"job", "ID", "The job, the same on every node", true},
      {"nnodes", "N|MIN:MAX", "How many nodes it has", true},
      {"name", "NAME", "This node's name (default: the host's, made unique)"},
      {"value", "TEXT", "What the peers are told about this node"},
      {"node-rank", "R", "Ask for this rank"},
      {"sort-ip", "", "Order the nodes by --host, not by name"},
      {"host", "ADDRESS", "This node's IP address"},
      {"expect", "NAME,...", "All the nodes' names, so that absentees can be named"},
      {"last-call", "D", "Between MIN and MAX, the wait for one more node (default 10s)"},
      {"ttl", "D", "The silence after which a node is dead (default 10s)"},
      {"rejoin-timeout", "D", "How long a live member's place is held for it (default 1m)"},
      {"retention", "D", "How long the job's record outlives it (default 7d)"},
  };
}

absl::StatusOr<JoinRequest> ParseJoinOptions(const Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const absl::StatusOr<JobSize> size = ParseJobSize(arguments.Text("nnodes"));
  if (!size.ok()) return core::WithContext(size.status(), "--nnodes");
  JoinRequest request{.master = {.job = arguments.Text("job"),
                                 .name = arguments.Text("name"),
                                 .min_peers = size->min_peers,
                                 .max_peers = size->max_peers,
                                 .address = arguments.Text("host")},
                      .sync = {.value = arguments.Text("value"), .call = invocation.call()}};
  MasterOptions& master = request.master;
  if (arguments.Flag("sort-ip")) master.order = RankOrder::kAddress;
  if (master.order == RankOrder::kAddress && master.address.empty()) {
    return absl::InvalidArgumentError("--sort-ip needs this node's IP address in --host");
  }
  const std::string expected = arguments.Text("expect");
  for (const absl::string_view name : absl::StrSplit(expected, ',', absl::SkipWhitespace())) {
    master.expected.emplace_back(absl::StripAsciiWhitespace(name));
  }

  absl::Status status;
  for (const std::string name : {"job", "name", "host"}) {
    status.Update(core::WithContext(core::CheckNothingStray(arguments.Text(name)), "--" + name));
  }
  for (const std::string& name : master.expected) {
    status.Update(core::WithContext(core::CheckNothingStray(name), "--expect"));
  }

  // The Master checks the range, and names the node.
  using Limits = std::numeric_limits<int>;
  const auto rank = arguments.FindInteger("node-rank", 0, Limits::max());
  status.Update(rank.status());
  if (rank.ok() && *rank) request.sync.rank = static_cast<int>(**rank);
  status.Update(ReadDuration(arguments, "last-call", master.last_call));
  status.Update(ReadDuration(arguments, "rejoin-timeout", master.rejoin_timeout));
  status.Update(ReadDuration(arguments, "retention", master.retention));
  if (!status.ok()) return status;
  const auto ttl = LeaseTtl(arguments, master.heartbeat_ttl);
  if (!ttl.ok()) return ttl.status();
  master.heartbeat_ttl = *ttl;
  return request;
}

}  // namespace muster::cli
