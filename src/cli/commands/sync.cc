#include <utility>

#include "base/status.h"
#include "cli/command.h"
#include "cli/lease_ttl.h"
#include "cli/progress_display.h"
#include "launch/config/settings.h"
#include "muster/master.h"

namespace muster::cli {
namespace {

std::string AsJson(const std::string& job, const Round& round) {
  Json peers = Json::Array();
  for (const Peer& peer : round.peers) {
    Json item = Json::Object();
    item.Set("name", peer.name).Set("rank", peer.rank).Set("value", peer.value);
    peers.Append(item);
  }
  Json line = Json::Object();
  line.Set("job", job).Set("generation", round.generation).Set("rank", round.rank);
  return line.Set("size", round.size).Set("peers", peers).Line();
}

absl::StatusOr<Round> SyncShowingProgress(Master& master, SyncOptions options) {
  ProgressDisplay display;
  options.on_progress = [&display](const Progress& progress) { display.Update(progress); };
  return master.SyncPeers(options);
}

absl::StatusOr<int> Sync(Invocation& invocation) {
  Arguments arguments = invocation.arguments();
  LaunchOptions options;
  if (absl::Status read = launch::ReadNodeSettings(arguments, options); !read.ok()) return read;
  MasterOptions& node = options.node;
  if (node.order == RankOrder::kAddress && node.address.empty()) {
    return absl::InvalidArgumentError("--sort-ip needs this node's IP address in --host");
  }
  const absl::StatusOr<Store> store = invocation.OpenJobStore("sync", options);
  if (!store.ok()) return store.status();
  node.hosts_store = invocation.hosts_store();
  absl::StatusOr<Master> master = Master::Create(*store, node);
  if (!master.ok()) return master.status();

  SyncOptions sync{.value = options.value, .rank = options.node_rank, .call = invocation.call()};
  sync.rank_only = arguments.Flag("rank-only");
  const absl::StatusOr<Round> round = SyncShowingProgress(*master, sync);
  if (IsJobEnded(round.status())) return WithExitCode(round.status(), kExitNo);
  if (!round.ok()) return invocation.CauseOf(round.status());
  absl::StatusOr<int> printed = Print(AsJson(node.job, *round));
  invocation.FinishJob();
  // The roster stands whether or not this works: the lease then runs out instead.
  if (const absl::Status left = master->Leave({.timeout = kLongestGoodbye}); !left.ok()) {
    Tell("could not leave the job: " + core::MessageOf(left));
  }
  return printed;
}

Command SyncCommand() {
  std::vector<Option> options = launch::NodeFlags();
  for (Option& option : options) option.required = option.name == "job" || option.name == "nnodes";
  options.push_back({"rank-only", "", "Leave the list of peers empty"});
  return {
      .name = "sync",
      .summary = "Wait for a job's nodes, and print this one's rank and the roster",
      .options = std::move(options),
      .details =
          "Prints one line of JSON and leaves the job, whose id can be used again at once.\n"
          "Without --timeout it waits 60 s to reach the store, and then for peers without limit.",
      .run = Sync};
}

const Registered kSync(SyncCommand());

}  // namespace
}  // namespace muster::cli
