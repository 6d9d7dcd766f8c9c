#include <utility>

#include "base/status.h"
#include "cli/command.h"
#include "cli/join_options.h"
#include "cli/progress_display.h"
#include "muster/master.h"

namespace muster::cli {
namespace {

constexpr Duration kLeaveLimit{5'000};

std::string AsJson(const std::string& job, const Round& round) {
  Json peers = Json::Array();
  for (const Peer& peer : round.peers) {
    Json item = Json::Object();
    item.Set("name", peer.name).Set("rank", peer.rank).Set("value", peer.value);
    peers.Append(std::move(item));
  }
  Json line = Json::Object();
  line.Set("job", job).Set("generation", round.generation).Set("rank", round.rank);
  return line.Set("size", round.size).Set("peers", std::move(peers)).Line();
}

absl::StatusOr<Round> SyncShowingProgress(Master& master, SyncOptions options) {
  ProgressDisplay display;
  options.on_progress = [&display](const Progress& progress) { display.Update(progress); };
  return master.SyncPeers(options);
}

absl::StatusOr<int> Sync(Invocation& invocation) {
  absl::StatusOr<JoinRequest> request = ParseJoinOptions(invocation);
  if (!request.ok()) return request.status();
  request->sync.rank_only = invocation.arguments().Flag("rank-only");
  const absl::StatusOr<Store> store = invocation.OpenJobStore("sync", request->master.max_peers);
  if (!store.ok()) return store.status();
  request->master.hosts_store = invocation.hosts_store();
  absl::StatusOr<Master> master = Master::Create(*store, request->master);
  if (!master.ok()) return master.status();

  const absl::StatusOr<Round> round = SyncShowingProgress(*master, request->sync);
  if (IsJobEnded(round.status())) return WithExitCode(round.status(), kExitNo);
  if (!round.ok()) return round.status();
  absl::StatusOr<int> printed = Print(AsJson(request->master.job, *round));
  // The roster stands whether or not this works: the lease then runs out instead.
  if (const absl::Status left = master->Leave({.timeout = kLeaveLimit}); !left.ok()) {
    Tell("could not leave the job: " + core::MessageOf(left));
  }
  return printed;
}

Command SyncCommand() {
  std::vector<Option> options = JoinOptions();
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
