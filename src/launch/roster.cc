#include "launch/roster.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/json.h"
#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "connect/url.h"
#include "io/files.h"
#include "launch/config/raw_settings.h"
#include "launch/network.h"

namespace muster::launch {
namespace {

using std::to_string;

constexpr const char* kFormat = "run/1";  // Fields may be added at the end.
// Where Paddle's own launcher leaves the list out. Linux refuses a variable of 128 KiB.
constexpr std::size_t kMaxListBytes = 48'000;

// It goes into variables and comma-separated lists.
bool IsHost(const std::string& text) {
  return !text.empty() && std::all_of(text.begin(), text.end(),
                                      [](char c) { return absl::ascii_isgraph(c) && c != ','; });
}

std::string Endpoint(const NodeCard& node, int port_index) {
  return WithPort(node.host, to_string(node.ports[port_index]));
}

absl::Status AddEndpointList(const Roster& roster, const std::string& folder, Environment& env) {
  std::string list;
  for (const NodeCard& node : roster.nodes) {
    for (int i = 1; i <= node.workers(); ++i) {
      absl::StrAppend(&list, list.empty() ? "" : ",", Endpoint(node, i));
    }
  }
  if (list.size() < kMaxListBytes) {
    env["PADDLE_TRAINER_ENDPOINTS"] = std::move(list);
    return absl::OkStatus();
  }
  if (folder.empty()) {
    return absl::FailedPreconditionError("there is no folder for the endpoints; give --log-dir");
  }
  const std::string path = absl::StrCat(folder, "/endpoints.node-", roster.round.rank, ".txt");
  env["MUSTER_ENDPOINTS_FILE"] = path;
  core::Log(LogLevel::kInfo,
            "PADDLE_TRAINER_ENDPOINTS is too long and is left out; the list is in "
            "MUSTER_ENDPOINTS_FILE, " +
                core::Quote(path));
  return core::WriteNewFile(path, list);
}

Environment NodeEnvironment(const LaunchOptions& options, const Roster& roster) {
  const Round& round = roster.round;
  const NodeCard& first = roster.nodes[0];
  const std::string world = to_string(roster.world_size);
  // Not if the master has that port, and does not serve these workers there.
  const bool as_typed = roster.agent_store || !MasterHasWorkersPort(options);
  Environment env = {
      {"MUSTER_GENERATION", to_string(round.generation)},
      {"GROUP_RANK", to_string(round.rank)},
      {"GROUP_WORLD_SIZE", to_string(round.size)},
      {"WORLD_SIZE", world},
      {"ROLE_WORLD_SIZE", world},
      {"MASTER_ADDR", as_typed && !options.master_addr.empty() ? options.master_addr : first.host},
      {"MASTER_PORT",
       to_string(as_typed && options.master_port != 0 ? options.master_port : first.ports[0])},
      {"TORCHELASTIC_RESTART_COUNT", to_string(round.restarts)},
      {"TORCHELASTIC_USE_AGENT_STORE", roster.agent_store ? "True" : "False"},
      {"PADDLE_MASTER", Endpoint(first, 0)},
      {"PADDLE_NNODES", to_string(round.size)},
      {"PADDLE_GLOBAL_SIZE", world},
      {"PADDLE_TRAINERS_NUM", world},
  };
  if (std::getenv("POD_NAME") == nullptr && !options.env.contains("POD_NAME")) {
    env["POD_NAME"] = round.peers[round.rank].name;
  }
  return env;
}

// With no list, a worker has the device of its local rank, if the machine has any.
std::string DevicesOf(const LaunchOptions& options, int local_rank) {
  const std::vector<std::string>& all = options.devices;
  if (all.empty()) return to_string(local_rank);
  const auto first = std::ssize(all) * local_rank / options.workers;
  const auto end = std::max(std::ssize(all) * (local_rank + 1) / options.workers, first + 1);
  return absl::StrJoin(all.begin() + first, all.begin() + end, ",");
}

}  // namespace

std::string Encode(const NodeCard& card, const std::string& value) {
  return absl::StrCat(kFormat, " ", card.host, " ", card.address, card.chosen ? " 1 " : " 0 ",
                      card.network, " ", card.stamp, " ", absl::StrJoin(card.ports, ","), " ",
                      card.id, value.empty() ? "" : "\n", value);
}

std::optional<NodeCard> DecodeCard(const std::string& value) {
  const std::vector<std::string> fields = absl::StrSplit(value.substr(0, value.find('\n')), ' ');
  if (fields.size() < 7 || fields[0] != kFormat) return std::nullopt;
  NodeCard card{fields[1], fields[2], fields[3] == "1", fields[4], fields[5]};
  for (const std::string& port : SplitList(fields[6])) {
    int& number = card.ports.emplace_back();
    if (!absl::SimpleAtoi(port, &number) || number < 1 || number > 65'535) return std::nullopt;
  }
  if (card.workers() < 1 || card.workers() > kMaxWorkers) return std::nullopt;
  if (!IsHost(card.host) || !IsHost(card.address)) return std::nullopt;
  if (fields.size() > 7) card.id = fields[7];
  return card;
}

absl::StatusOr<Roster> ReadRoster(Round round) {
  Roster roster{.round = std::move(round)};
  const std::vector<Peer>& peers = roster.round.peers;
  if (std::ssize(peers) != roster.round.size || roster.round.rank >= roster.round.size) {
    return absl::DataLossError(absl::StrCat("the roster lists ", peers.size(),
                                            " nodes for a round of ", roster.round.size));
  }
  for (const Peer& peer : peers) {
    std::optional<NodeCard> card = DecodeCard(peer.value);
    if (!card) {
      return absl::InvalidArgumentError("the node " + core::Quote(peer.name) +
                                        " is not a launcher, or is one of a newer format");
    }
    if (peer.rank == roster.round.rank) roster.first_rank = roster.world_size;
    roster.world_size += card->workers();
    roster.nodes.push_back(*std::move(card));
  }

  // Machines cloned from one snapshot have the same network id, but not the same address.
  const NodeCard first = roster.nodes[0];
  const auto all = [&](auto holds) {
    return std::all_of(roster.nodes.begin(), roster.nodes.end(), holds);
  };
  const bool one_network = all([&](const NodeCard& node) { return node.network == first.network; });
  const bool one_address = all([&](const NodeCard& node) { return node.address == first.address; });
  for (const Peer& peer : peers) {
    NodeCard& node = roster.nodes[peer.rank];
    if (one_network && one_address && !node.chosen) node.host = "127.0.0.1";
    if (!one_network && IsOwnMachineOnly(node.address)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the node ", core::Quote(peer.name), " advertises ", core::Quote(node.host),
          ", a loopback address that nodes on other hosts cannot reach; give it --host ADDRESS"));
    }
  }
  return roster;
}

bool MasterHasWorkersPort(const LaunchOptions& options) {
  const absl::StatusOr<StoreUrl> url = ParseStoreUrl(options.store_url);
  return url.ok() && url->scheme == StoreUrl::Scheme::kHttp &&
         url->master.port == options.master_port;
}

Environment FixedEnvironment(const LaunchOptions& options, int local_rank) {
  Environment env = {
      {"ROLE_NAME", options.role},
      {"LOCAL_WORLD_SIZE", to_string(options.workers)},
      {"PADDLE_LOCAL_SIZE", to_string(options.workers)},
      {"TORCHELASTIC_MAX_RESTARTS", to_string(options.node.max_restarts)},
      {"TORCHELASTIC_RUN_ID", options.run_id.empty() ? options.node.job : options.run_id},
      {"TORCHELASTIC_SIGNALS_TO_HANDLE", "SIGTERM,SIGINT,SIGHUP,SIGQUIT"},
      {"FLAGS_selected_" + options.device_kind, DevicesOf(options, local_rank)},
  };
  for (const char* name : {"LOCAL_RANK", "PADDLE_LOCAL_RANK", "PADDLE_RANK_IN_NODE"}) {
    env[name] = to_string(local_rank);
  }
  env.insert(options.env.begin(), options.env.end());
  const auto unless_set = [&](const char* name, const char* value) {
    if (std::getenv(name) == nullptr) env.emplace(name, value);
  };
  unless_set("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  if (options.workers > 1) unless_set("OMP_NUM_THREADS", "1");
  return env;
}

std::string RankMap(const Roster& roster) {
  core::Json nodes = core::Json::Array();
  int first_rank = 0;
  for (const Peer& peer : roster.round.peers) {
    const NodeCard& card = roster.nodes[peer.rank];
    core::Json node = core::Json::Object();
    node.Set("node", peer.name).Set("node_rank", peer.rank).Set("host", card.host);
    nodes.Append(node.Set("first_rank", first_rank).Set("workers", card.workers()));
    first_rank += card.workers();
  }
  return nodes.Line();
}

absl::StatusOr<std::vector<Environment>> WorkerEnvironments(const LaunchOptions& options,
                                                            const Roster& roster,
                                                            const std::string& folder) {
  Environment shared = NodeEnvironment(options, roster);
  if (absl::Status listed = AddEndpointList(roster, folder, shared); !listed.ok()) return listed;
  if (!folder.empty()) shared["PADDLE_LOG_DIR"] = folder;

  std::vector<Environment> all(options.workers, shared);
  for (int local_rank = 0; local_rank < options.workers; ++local_rank) {
    Environment& env = all[local_rank];
    const std::string rank = to_string(roster.first_rank + local_rank);
    for (const char* name : {"RANK", "ROLE_RANK", "PADDLE_GLOBAL_RANK", "PADDLE_TRAINER_ID"}) {
      env[name] = rank;
    }
    env["PADDLE_CURRENT_ENDPOINT"] = Endpoint(roster.nodes[roster.round.rank], local_rank + 1);
    env.merge(FixedEnvironment(options, local_rank));
    if (!folder.empty()) env["TORCHELASTIC_ERROR_FILE"] = folder + "/rank-" + rank + ".error.json";
  }
  return all;
}

}  // namespace muster::launch
